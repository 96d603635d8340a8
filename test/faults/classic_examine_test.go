package faults

import (
	"errors"
	"fmt"
	"slices"
)

// runClassic reads the queues only once, since reading changes them: in the
// first broker with useAtOnce, and otherwise in the second.
func (e *examination) runClassic() error {
	var probes map[string]int
	err := e.withBroker(func(n *node) (err error) {
		if e.useAtOnce {
			if err = e.drainAndCheck(n); err == nil {
				probes, err = e.probe(n)
			}
		}
		n.tick()
		return err
	})
	if err != nil {
		return err
	}
	before, err := readFiles(e.machine.disk, dataDir)
	if err != nil {
		return err
	}
	err = e.withBroker(func(n *node) error {
		if err := e.checkUnchanged(before); err != nil {
			return err
		}
		if e.useAtOnce {
			return checkProbes(n, probes)
		}
		return e.drainAndCheck(n)
	})
	if err != nil {
		return fmt.Errorf("at the second start: %w", err)
	}
	return nil
}

func (e *examination) drainAndCheck(n *node) error {
	m := e.model.classic
	defined, err := n.layout()
	if err == nil {
		err = defined.checkAmong(m.layoutsAfterRestart())
	}
	if err != nil {
		return err
	}
	if left, _ := readFiles(e.machine.disk, dataDir+"/transient"); len(left) > 0 {
		return fmt.Errorf("transient queues have left %q", left.paths())
	}
	// Dead letters that were on their way can be seen only once they have arrived.
	n.tick()
	found := holdings{}
	for _, spec := range classicQueues {
		if defined[spec.name] {
			found[spec.name], err = n.drain(spec.name)
			// What a failed sync has lost is counted until a consumer reaches it.
			if err != nil && (!e.model.diskFailed || !errors.Is(err, errMiscounted)) {
				return err
			}
		}
	}
	return verdict{m, e.cause, e.machine.clock.Wall(), !m.stoppedCleanly || e.model.diskFailed}.check(found)
}

var errMiscounted = errors.New("the count is wrong")

// drain receives and acknowledges all that a queue holds, which must be what it counted.
func (n *node) drain(queue string) ([]receipt, error) {
	count, _ := n.count(queue)
	t, err := n.take(queue, byConsume, everything)
	if err != nil {
		return nil, err
	}
	if t.settle(acked, t.got...); count != len(t.got) {
		err = fmt.Errorf("%w: %s counts %d messages and delivers %v", errMiscounted, queue, count, idsIn(t.got))
	}
	return t.got, err
}

// probe publishes to each drained queue. An old acknowledgement must not count for the new message.
func (e *examination) probe(n *node) (map[string]int, error) {
	probes := map[string]int{}
	for i, spec := range homeQueues {
		if _, exists := n.count(spec.name); exists {
			m := message{queue: spec.name, id: e.model.lastID + 1 + i, bodyBytes: minBodyBytes}
			if confirmed, err := n.publish([]message{m}); err != nil || !confirmed[0] {
				return nil, errors.Join(fmt.Errorf("%s: a new message is not confirmed", spec.name), err)
			}
			probes[spec.name] = m.id
		}
	}
	return probes, nil
}

func checkProbes(n *node, probes map[string]int) error {
	for queue, id := range probes {
		got, err := n.drain(queue)
		if err != nil {
			return err
		}
		if !slices.Equal(idsIn(got), []int{id}) || got[0].redelivered {
			return fmt.Errorf("%s holds %+v in place of new message %d", queue, got, id)
		}
	}
	return nil
}
