package faults

import (
	"errors"
	"fmt"
	"io/fs"
	"maps"
	"slices"

	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

// examination recovers a crashed machine and compares it with a model, which it
// does not change.
type examination struct {
	machine *machine
	model   *model
	cause   crash
	// useAtOnce gives the first broker work. Otherwise the second gets it, and
	// finds the folder just as recovery left it.
	useAtOnce bool
}

func (e *examination) run() error {
	// Asking for a bookmark that is lost makes one, which must not evict another.
	e.machine.config.Streams.MaxBookmarks = config.Default().Streams.MaxBookmarks
	if err := e.checkOffline(); err != nil {
		return err
	}
	if e.model.classic != nil {
		return e.runClassic()
	}
	var found survey
	err := e.withBroker(func(n *node) (err error) {
		if found, err = n.survey(); err != nil {
			return err
		}
		if err := e.model.check(found, e.cause, e.machine.clock.Wall()); err != nil || !e.useAtOnce {
			return err
		}
		if err := e.use(n, found); err != nil {
			return err
		}
		n.tick() // retention follows the bookmarks that this has made
		found, err = n.survey()
		return err
	})
	if err != nil {
		return err
	}
	if err := e.restart(found); err != nil {
		return fmt.Errorf("at the second start: %w", err)
	}
	return nil
}

func (e *examination) checkOffline() error {
	_, err := vfs.FileSize(e.machine.disk, dataDir+"/FORMAT")
	if neverStarted := errors.Is(err, fs.ErrNotExist) && len(e.model.queues) == 0; neverStarted || e.model.diskFailed {
		return nil
	}
	found, err := e.machine.check()
	if err == nil && len(found.problems) > 0 {
		err = fmt.Errorf("the check finds damage: %q", found.problems)
	}
	return err
}

func (e *examination) withBroker(work func(*node) error) error {
	n, err := e.machine.start()
	if err != nil {
		return fmt.Errorf("the broker does not start: %w", err)
	}
	if err := errors.Join(work(n), n.stop()); err != nil {
		return err
	}
	if damage := n.log.damage(); len(damage) > 0 && !e.model.diskFailed {
		return fmt.Errorf("the log reports damage: %v", damage)
	}
	if open := e.machine.disk.OpenFiles(); open > 0 {
		return fmt.Errorf("%d files are open after the stop", open)
	}
	return nil
}

func (e *examination) restart(found survey) error {
	before, err := readFiles(e.machine.disk, dataDir)
	if err != nil {
		return err
	}
	return e.withBroker(func(n *node) error {
		again, err := n.survey()
		if err != nil {
			return err
		}
		if !maps.EqualFunc(found, again, slices.Equal) {
			return fmt.Errorf("the queues held %v and now hold %v", found, again)
		}
		if err := e.checkUnchanged(before); err != nil || e.useAtOnce {
			return err
		}
		return e.use(n, found)
	})
}

func (e *examination) checkUnchanged(before files) error {
	after, err := readFiles(e.machine.disk, dataDir)
	if changed := before.changedIn(after); err == nil && len(changed) > 0 {
		err = fmt.Errorf("%q changed", changed)
	}
	return err
}

// survey reads every queue that a workload may have made.
func (n *node) survey() (survey, error) {
	found := survey{}
	for _, spec := range workloadQueues {
		if _, exists := n.count(spec.name); !exists {
			continue
		}
		deliveries, err := n.readAll(subscription{queue: spec.name})
		if err != nil {
			return nil, err
		}
		if count, _ := n.count(spec.name); count != len(deliveries) {
			return nil, fmt.Errorf("%s counts %d messages and delivers %v", spec.name, count, deliveries)
		}
		found[spec.name] = deliveries
	}
	return found, nil
}

func (n *node) readAll(s subscription) ([]delivery, error) {
	c, err := n.subscribe(s)
	if err != nil {
		return nil, err
	}
	defer c.drop()
	return c.read(everything)
}

// use has the clients come back to each queue, and declare the first that is missing.
func (e *examination) use(n *node, found survey) error {
	declaredNew := false
	for _, spec := range workloadQueues {
		deliveries, exists := found[spec.name]
		if !exists && declaredNew {
			continue
		}
		stream := newStreamModel()
		if exists {
			stream = e.model.queues[spec.name].stream
		}
		declaredNew = declaredNew || !exists
		if err := n.declare(spec); err != nil {
			return err
		}
		if exists && spec == onceStream {
			var err error
			if deliveries, err = e.resend(n, deliveries); err != nil {
				return fmt.Errorf("%s: %w", spec.name, err)
			}
		}
		if err := e.useStream(n, spec.name, stream, deliveries); err != nil {
			return fmt.Errorf("%s: %w", spec.name, err)
		}
	}
	return nil
}

// resend is a producer that does not know what got through. Just what was lost
// from the end of the stream must be stored. It returns what the stream then holds.
func (e *examination) resend(n *node, held []delivery) ([]delivery, error) {
	var again []message
	var lost []int
	for _, p := range e.model.queues[onceStream.name].promises {
		switch present := slices.Contains(idsOf(held), p.id); {
		case e.model.startFailed && (present || p.everDurable()), e.model.diskFailed && present && !p.everDurable():
			// A failed sync may leave a message readable yet in doubt, so its resend is stored too.
			again, lost = nil, nil
		case present || p.everDurable():
			again, lost = []message{p.message}, nil
		case !p.purged:
			again, lost = append(again, p.message), append(lost, p.id)
		}
	}
	c, err := n.subscribe(subscription{queue: onceStream.name, start: "next"})
	if err != nil {
		return nil, err
	}
	defer c.drop()
	var stored []int
	for _, m := range again {
		if confirmed, err := n.publish([]message{m}); err != nil || !confirmed[0] {
			return nil, errors.Join(errors.New("a resend is not confirmed"), err)
		}
		got, err := c.read(everything)
		if stored = append(stored, idsOf(got)...); err != nil {
			return nil, err
		}
	}
	// What was synced just before a failure may have been trimmed for the messages that it cost.
	if trimmed := len(lost) - len(stored); e.model.diskFailed && !e.model.syncsFirst && trimmed > 0 && int64(len(stored)) >= onceStream.maxLength {
		lost = lost[trimmed:]
	}
	if !slices.Equal(stored, lost) {
		return nil, fmt.Errorf("a resend stores %v, but %v were lost; it held %v", stored, lost, held)
	}
	return n.readAll(subscription{queue: onceStream.name})
}

// useStream resumes every bookmark, and sees that a new message reaches them all.
func (e *examination) useStream(n *node, name string, stream *streamModel, held []delivery) error {
	if count, _ := n.count(name); count != len(held) {
		return fmt.Errorf("a declare leaves %d messages in place of %d", count, len(held))
	}
	consumers := map[string]*consumer{}
	for _, tag := range append(slices.Sorted(maps.Keys(stream.bookmarks)), "") {
		c, err := n.subscribe(subscription{queue: name, tag: tag, start: "next"})
		if err != nil {
			return err
		}
		defer c.drop()
		consumers[tag] = c
		got, err := c.read(everything)
		if err == nil && tag != "" {
			err = stream.bookmarks[tag].checkResumed(got, held, e.cause)
		}
		if err != nil {
			return fmt.Errorf("tag %.12q: %w", tag, err)
		}
	}
	probe := message{queue: name, id: e.model.lastID + 1, bodyBytes: minBodyBytes}
	if confirmed, err := n.publish([]message{probe}); err != nil || !confirmed[0] {
		return errors.Join(errors.New("a new message is not confirmed"), err)
	}
	for tag, c := range consumers {
		got, err := c.read(everything)
		switch {
		case err != nil:
			return err
		case len(got) != 1 || got[0].id != probe.id:
			return fmt.Errorf("tag %.12q gets %v in place of the new message", tag, got)
		case got[0].offset <= stream.highestOffset:
			return fmt.Errorf("a new message has offset %d, though a consumer has seen %d", got[0].offset, stream.highestOffset)
		}
	}
	return nil
}
