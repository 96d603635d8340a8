package replica

import (
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"strconv"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// maxWantedRuns keeps a request within a frame. Those of a log beyond it are asked for as one.
const maxWantedRuns = 1 << 16

var errRepairing = errors.New("the leader is mending itself from a follower")

// comparison finds out whether a follower that has connected holds what the leader
// has lost. The follower changes nothing until it is over.
type comparison struct {
	*Repairer
	leader *Leader
	link   link
	in     *frameReader
	out    frameWriter
	have   map[logID][]byte
	plan   plan
	// whole and fresh are as in [queue.Loan].
	whole, fresh bool
	// reopened says that the broker was closed for a repair, and may have compacted its acknowledgements.
	reopened bool
	// progressAt is when the follower last heard from the leader.
	progressAt time.Time
}

// adopts reports whether the leader may have lost the whole folder that the follower is a copy of.
func (m *Repairer) adopts(own Identity, follower greeting) bool {
	m.mu.Lock()
	defer m.mu.Unlock()
	return m.known.Blank && follower.Following && follower.Cluster != "" && follower.Cluster != own.Cluster
}

// compare returns nil if the follower may drop all that the leader does not have.
func (m *Repairer) compare(ctx context.Context, c *comparison) error {
	m.noteComparing(1)
	defer m.noteComparing(-1)
	for waiting := true; waiting; {
		select {
		case m.comparisonLock <- struct{}{}:
			waiting = false
		case <-time.After(pingInterval):
			if err := c.progress(); err != nil {
				return err
			}
		case <-ctx.Done():
			return errs.ErrNotLeading
		}
	}
	defer func() { <-m.comparisonLock }()
	m.mu.Lock()
	known, repairing := *m.known.find(c.plan.follower.Node), m.plan != nil
	last, failed := m.failures[c.plan.follower.Node]
	m.mu.Unlock()
	switch {
	case repairing:
		return errRepairing
	case failed && time.Since(last.at) < last.pause:
		return last.err
	}
	due, err := c.run(known)
	err = m.conclude(&c.plan, due, err)
	if !errors.Is(err, errRepairing) {
		m.removeLoans()
	}
	return err
}

func (m *Repairer) noteComparing(change int) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.comparing += change
	wake(m.changed)
}

func (m *Repairer) conclude(p *plan, due bool, err error) error {
	m.mu.Lock()
	defer m.mu.Unlock()
	switch {
	case errors.Is(err, errCannotRepair):
		m.noteFailure(p.follower.Node, err)
		return err
	case err != nil:
		return err
	case !due:
		delete(m.failures, p.follower.Node)
		m.known.linked(p.follower.Node, p.follower.Name)
		m.save()
		return nil
	}
	m.plan = p
	close(m.due)
	return errRepairing
}

var errCannotRepair = errors.New("the follower has what the leader has lost and cannot take back")

// run fills in the plan, and reports whether there is anything in it.
func (c *comparison) run(known knownFollower) (due bool, err error) {
	p, own := &c.plan, c.leader.identity
	c.whole = p.adopt || p.follower.Cluster == own.Cluster && p.follower.Copied >= own.Since
	c.fresh = c.whole && known.Awaited && !known.Away
	c.reopened = known.Start == nil
	p.definitions, err = c.compareDefinitions(known)
	if p.definitions != nil || err != nil {
		return err == nil, err
	}
	p.unopened = c.unopened()
	if len(p.unopened) > 0 {
		return true, nil
	}
	queues, err := c.ask()
	if err == nil {
		err = c.receiveLoans()
	}
	for id, loan := range p.loans {
		if err != nil {
			break
		}
		var gains bool
		if queues[id] == nil {
			return false, errMalformed
		}
		gains, err = queues[id].CanRestore(loan)
		if err == nil {
			err = c.progress()
		}
		if !gains {
			delete(p.loans, id)
		}
	}
	if errors.Is(err, seglog.ErrConflict) || vfs.IsFull(err) {
		err = fmt.Errorf("%w: %w", errCannotRepair, err)
	}
	return len(p.loans) > 0, err
}

// compareDefinitions returns nil if the leader has lost none.
func (c *comparison) compareDefinitions(known knownFollower) (*merger, error) {
	start, sequence := known.Start, c.plan.follower.Sequence
	if c.plan.adopt {
		start = &baseline{Damaged: true}
	}
	if !c.whole || start == nil || !start.Damaged && sequence <= start.Sequence {
		return nil, nil
	}
	theirs, trusted, err := c.borrowDefinitions()
	if err != nil {
		return nil, err
	}
	merge := &merger{start: start, theirs: theirs, newer: trusted && sequence > start.Sequence, served: known.Away}
	changes, _ := merge.changes(c.leader.definitionsNow())
	if len(changes) == 0 && !c.plan.adopt {
		return nil, nil
	}
	return merge, nil
}

// progress tells the follower, now and then, that the leader is still at work.
func (c *comparison) progress() error {
	if time.Since(c.progressAt) < pingInterval {
		return nil
	}
	c.progressAt = time.Now()
	return errors.Join(c.out.frame(kindProgress, nil, nil), c.out.Flush())
}

// next reads the follower's next frame that says anything.
func (c *comparison) next() (kind byte, p payload, err error) {
	for kind = kindProgress; kind == kindProgress && err == nil; {
		_ = c.link.SetReadDeadline(time.Now().Add(silenceTimeout)) // a closed link fails below
		kind, p, err = c.in.next()
	}
	return kind, p, err
}

// unopened returns the queues that the leader cannot open, and the follower has.
func (c *comparison) unopened() (ids []uint64) {
	held := make(map[uint64]bool)
	for at := range c.have {
		held[at.queue] = true
	}
	queues := c.leader.broker.Unopened()
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, q := range queues {
		if c.whole && held[q.ID()] && q.Replaceable() && !c.replaced[q.ID()] {
			ids = append(ids, q.ID())
		}
	}
	return ids
}

// ask tells the follower which offsets the leader lacks, and returns the queues by their IDs.
func (c *comparison) ask() (map[uint64]*broker.Queue, error) {
	queues := make(map[uint64]*broker.Queue)
	c.plan.loans = make(map[uint64]*queue.Loan)
	for _, q := range c.leader.broker.StoredQueues() {
		queues[q.ID()] = q
		if err := c.askAbout(q); err != nil {
			return nil, err
		}
	}
	return queues, errors.Join(c.out.frame(kindWantAll, nil, nil), c.out.Flush())
}

func (c *comparison) askAbout(q *broker.Queue) error {
	if err := openHeldLevels(q, c.have); err != nil {
		return err
	}
	files := q.Files()
	for folder, log := range files.Messages {
		at := logID{q.ID(), folder}
		have := c.have[at]
		if have == nil {
			continue
		}
		if err := log.VerifyReplaced(have, c.progress); err != nil {
			return err
		}
		wanted, err := q.Lacks(folder, c.whole)
		if err != nil {
			return err
		}
		own := log.Stats()
		start, next := seglog.Bounds(have)
		// A classic queue's start says only how much has been freed.
		ahead := c.whole && (next > own.Next || q.IsStream() && start > own.Start)
		if ahead {
			c.loan(q.ID()).Bounds[folder] = ranges.Range{From: start, To: next}
		}
		if q.BookmarksDamaged() {
			c.loan(q.ID()).Bookmarks = true
		}
		c.want(at, &wanted, ahead || q.BookmarksDamaged())
	}
	at := logID{q.ID(), datadir.AcksFolder}
	if !c.fresh || files.Acks == nil || c.have[at] == nil {
		return nil
	}
	covered, err := files.Acks.Covers(c.have[at])
	if !covered || c.reopened {
		c.want(at, new(ranges.Set), true) // all of them come with any loan
	}
	return err
}

// want leaves any error to the next Flush.
func (c *comparison) want(at logID, offsets *ranges.Set, always bool) {
	if always || offsets.Len() > 0 {
		_ = c.out.selectLog(at)
		_ = c.out.frame(kindWant, numbers(flagIf(always, 1)), encodeRuns(offsets.Runs()))
	}
}

func encodeRuns(runs []ranges.Range) (encoded []byte) {
	for i, run := range runs {
		if i == maxWantedRuns {
			return append(encoded, numbers(uint64(run.From), uint64(runs[len(runs)-1].To))...)
		}
		encoded = append(encoded, numbers(uint64(run.From), uint64(run.To))...)
	}
	return encoded
}

func (c *comparison) loan(id uint64) *queue.Loan {
	if c.plan.loans[id] == nil {
		c.plan.loans[id] = &queue.Loan{
			Dir: filepath.Join(c.loanDir(), strconv.FormatUint(id, 10)), Whole: c.whole, Fresh: c.fresh,
			Bounds: make(map[string]ranges.Range),
		}
	}
	return c.plan.loans[id]
}

// receiveLoans stores the files that the follower lends.
func (c *comparison) receiveLoans() error {
	var at logID
	var file vfs.File
	var size int64
	closeFile := func() {
		if file != nil {
			file.Close() // it is verified as it is read
			file = nil
		}
	}
	defer closeFile()
	for {
		kind, p, err := c.next()
		switch {
		case err != nil:
		case kind == kindEnd:
			return nil
		case kind == kindSelect:
			at, err = p.logID()
		case kind == kindFile && isFileName(string(p.rest)) && c.have[logID{queue: at.queue}] != nil:
			closeFile()
			dir := filepath.Join(c.loan(at.queue).Dir, at.folder)
			size, err = 0, vfs.EnsureDir(c.FS, dir)
			if err == nil {
				file, err = c.FS.Open(filepath.Join(dir, string(p.rest)), vfs.Create)
			}
		case kind == kindPiece && file != nil:
			_, err = file.WriteAt(p.rest, size)
			size += int64(len(p.rest))
		default:
			err = errMalformed
		}
		if err != nil {
			return err
		}
	}
}

func isFileName(name string) bool { return filepath.IsLocal(name) && filepath.Base(name) == name }

// borrowDefinitions returns the follower's, and whether they are sound.
func (c *comparison) borrowDefinitions() (theirs map[string][]byte, trusted bool, err error) {
	if err := errors.Join(c.out.frame(kindWantDefinitions, nil, nil), c.out.Flush()); err != nil {
		return nil, false, err
	}
	theirs = make(map[string][]byte)
	for {
		kind, p, err := c.next()
		switch {
		case err != nil:
			return nil, false, err
		case kind == kindEnd:
			return theirs, p.number() != 0, nil
		case kind == kindPut:
			key := string(p.take(p.number()))
			theirs[key] = append([]byte{}, p.rest...)
		default:
			return nil, false, errMalformed
		}
	}
}
