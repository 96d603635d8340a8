package stream

import (
	"cmp"
	"errors"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/seglog"
	"runnel/internal/throttle"
)

const (
	// A stream's segment size, within these, is how much may be stale before that is worth any writing.
	minSlackBytes, maxSlackBytes = 4 << 10, 4 << 20
	// repairWait is how long a leader leaves its logs alone after damage, for a follower to mend them.
	repairWait = time.Minute
	// maxKeyBuilds bounds the tries at reading a stream that a purge or a full disk keeps shortening.
	maxKeyBuilds = 3
)

// keeper is the part of a stream that keeps the last message of each key.
type keeper struct {
	// keys is nil unless x-stream-keep-last is in effect. It changes under switchMu, retentionMu and appendMu.
	keys atomic.Pointer[keylog.Store]
	// copies is nil until the stream first has the argument, and then stays open.
	copies atomic.Pointer[seglog.Log]
	// switchMu is held while the argument is turned on or off.
	switchMu sync.Mutex
	// holds counts those for whom retention must wait.
	holds atomic.Int32
	// damagedAt is when damage was last found, on the run clock, or 0.
	damagedAt atomic.Int64
	// unmaintained is the size of what was appended since the keys were last maintained.
	unmaintained atomic.Int64
	slackBytes   int64
	onDamage     func(seglog.Damage)
	refusals     throttle.Throttle
}

func (s *store) Keys() *keylog.Store { return s.keeper.keys.Load() }
func (s *store) Copies() *seglog.Log { return s.keeper.copies.Load() }

func (s *store) Hold() (release func()) {
	s.keeper.holds.Add(1)
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	s.updateKeep(s.retention())
	return func() {
		s.keeper.holds.Add(-1)
		s.env.TickSoon()
	}
}

func (s *store) Held() bool { return s.keeper.holds.Load() > 0 || s.awaitsRepair() }

func (s *store) noteDamage(damage seglog.Damage) {
	if s.env.Followers != nil && damage.FirstOffset > 0 && !damage.Torn && !damage.Unsynced {
		_, now := s.env.Clock.Now()
		s.keeper.damagedAt.Store(max(now, 1))
	}
	s.keeper.onDamage(damage)
}

// openKeys is part of Open. Copies that an operator has given up are opened too, so that Start can drop them.
func (s *store) openKeys() error {
	resolved := s.env.Settings()
	if !resolved.Retention.KeepLast {
		if resolved.Changed(settings.ArgKeepLast) {
			return s.openCopies()
		}
		return nil
	}
	keys, err := s.loadKeys(false)
	if err != nil {
		return err
	}
	if end := keys.End(); end > s.log.Stats().Next {
		s.env.ReportFailure("skip the offsets of kept messages", s.log.SkipTo(end))
	}
	s.keeper.keys.Store(keys)
	return nil
}

func (s *store) openCopies() error {
	if s.Copies() != nil {
		return nil
	}
	copies, err := s.env.OpenLog(datadir.KeysFolder, seglog.LogOptions{
		SegmentBytes: s.env.Disk.SegmentSize(), ReadUnsynced: true, OnDamage: s.noteDamage,
	})
	if err == nil {
		s.keeper.copies.Store(copies)
	}
	return err
}

type tickWaker struct{ env *queue.Env }

func (w tickWaker) Wake() { w.env.TickSoon() }

func (s *store) loadKeys(strict bool) (*keylog.Store, error) {
	if err := s.openCopies(); err != nil {
		return nil, err
	}
	limits := &s.env.Config.Limits
	return keylog.Open(s.log, s.Copies(), keylog.Options{
		Budget: &s.env.Keys, MaxKeys: int64(limits.MaxKeys), Strict: strict, MaxBodyBytes: limits.LoadedBodyBytes(),
		SlackBytes: s.keeper.slackBytes, ReadUnsynced: readsUnsynced(s.env), Waker: tickWaker{s.env},
	})
}

func (s *store) BeginKeeping() error {
	s.keeper.switchMu.Lock()
	defer s.keeper.switchMu.Unlock()
	err := s.switchOn(true)
	switch {
	case errors.Is(err, keylog.ErrTooManyKeys):
		return errs.Invalid.Errorf("cannot set %s on %s: with its routing keys the broker would have more than %d (limits.max_keys)",
			settings.ArgKeepLast, s.env, s.env.Config.Limits.MaxKeys)
	case errors.Is(err, seglog.ErrClosed):
		return s.env.Gone()
	case err != nil:
		return s.env.StorageError("read a stream's keys", err)
	}
	return nil
}

// switchKeys turns the keeping of keys on or off, as the settings say.
func (s *store) switchKeys() {
	s.keeper.switchMu.Lock()
	defer s.keeper.switchMu.Unlock()
	if s.retention().KeepLast {
		s.env.ReportFailure("read a stream's keys", s.switchOn(false))
		return
	}
	s.closeKeys()
	if copies := s.Copies(); copies != nil {
		_, err := s.purge(copies)
		s.env.ReportFailure("drop the kept messages", err)
	}
}

// switchOn reads the whole stream while appends go on. The caller holds switchMu.
func (s *store) switchOn(strict bool) error {
	if s.Keys() != nil {
		return nil
	}
	if err := s.log.Sync(); err != nil {
		return err
	}
	defer s.Hold()()
	if err := s.openCopies(); err != nil {
		return err
	}
	// Copies from an earlier time with the argument would be stale.
	if _, err := s.purge(s.Copies()); err != nil {
		return err
	}
	for range maxKeyBuilds {
		start := s.log.Stats().Start
		keys, err := s.loadKeys(strict)
		if err != nil || s.install(keys, start) {
			return err
		}
		keys.Close()
	}
	return errors.New("the stream kept dropping messages")
}

// install reports false if the log no longer has all that the keys were read from.
func (s *store) install(keys *keylog.Store, start int64) bool {
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if s.log.Stats().Start != start {
		return false
	}
	s.keeper.keys.Store(keys)
	return true
}

// closeKeys needs switchMu.
func (s *store) closeKeys() {
	if s.Keys() == nil {
		return
	}
	s.retentionMu.Lock()
	defer s.retentionMu.Unlock()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	s.keeper.keys.Swap(nil).Close()
}

// admitKeys refuses the waiting records whose keys have no room, up to the first
// that has, and returns how many may be appended from there. untold is for the refused
// records that have no confirms. The caller holds appendMu.
func (s *store) admitKeys(keys *keylog.Store, b *queue.Batch) (count int, untold error) {
	var refusal error
	for len(b.Waiting()) > 0 {
		count, size := keys.Admit(b.Waiting())
		if count > 0 {
			s.keeper.unmaintained.Add(size)
			return count, untold
		}
		if refusal == nil {
			refusal = errs.Invalid.Errorf("stream %s cannot keep a new routing key: the broker has %d (limits.max_keys)",
				errs.Quote(s.env.Name), s.env.Config.Limits.MaxKeys)
		}
		if s.keeper.refusals.Allow() {
			s.env.Logger().Warn("refusing messages with new routing keys (limits.max_keys); an empty body ends a key",
				"routing_key", string(b.Waiting()[0].Key), "limit", s.env.Config.Limits.MaxKeys)
		}
		if told := b.Refused(refusal); !told {
			untold = refusal
		}
	}
	return 0, untold
}

// appendKeyed is Append for the records whose keys have room. The caller holds appendMu.
func (s *store) appendKeyed(keys *keylog.Store, b *queue.Batch) (refusal error) {
	for len(b.Waiting()) > 0 {
		count, untold := s.admitKeys(keys, b)
		refusal = cmp.Or(untold, refusal)
		for count > 0 {
			receipt, err := b.AppendSomeTo(s.log, count)
			if err != nil {
				return err
			}
			noteReceipt(b, &receipt)
			count -= receipt.Count
		}
	}
	return refusal
}

// maintainAfterAppend has publishers do the work that they cause, so that it cannot fall behind.
func (s *store) maintainAfterAppend() {
	s.env.TickSoon()
	if s.keeper.unmaintained.Load() >= s.keeper.slackBytes/4 && s.retentionMu.TryLock() {
		defer s.retentionMu.Unlock()
		s.maintainKeys()
	}
}

func (s *store) tickKeys() {
	if s.Keys() == nil && s.Copies() == nil {
		return
	}
	if !s.retentionMu.TryLock() {
		s.env.TickSoon()
		return
	}
	defer s.retentionMu.Unlock()
	s.maintainKeys()
	s.appendMu.Lock()
	defer s.appendMu.Unlock()
	if keys := s.Keys(); keys != nil && !keys.ForgetUnwritten() {
		s.env.TickSoon()
	}
}

// maintainKeys saves some of what retention is waiting to drop, and lets that go. It reports
// whether there is more to do, which the next tick does. The caller holds retentionMu.
func (s *store) maintainKeys() (more bool) {
	l := s.retention()
	if keys := s.Keys(); keys != nil {
		s.keeper.unmaintained.Store(0)
		work := keylog.Work{
			DropTo:       s.log.Surplus(sizeLimits(l), s.cutoff(l), s.awaitedFrom(l)),
			NoEarlyCarry: s.env.Disk.RunsLow() || s.env.Disk.Full(),
			NoWrites:     s.Held(),
		}
		var err error
		more, err = keys.Maintain(work)
		s.env.ReportFailure("keep the last messages of keys", err)
		if more || work.NoWrites {
			s.env.TickSoon()
		}
	}
	if s.updateKeep(l) {
		s.trim(l)
	}
	return more
}

func (s *store) awaitsRepair() bool {
	at := s.keeper.damagedAt.Load()
	if at == 0 {
		return false
	}
	_, now := s.env.Clock.Now()
	return now-at < repairWait.Milliseconds()
}

// first is the lowest offset at which the stream may have a message.
func (s *store) first() int64 {
	if keys := s.Keys(); keys != nil {
		return keys.Kept().First
	}
	return s.log.Stats().Start
}
