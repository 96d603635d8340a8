package clock

import (
	"errors"
	"fmt"
	"io/fs"
	"path/filepath"
	"sync"
	"sync/atomic"
	"time"

	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// maxReadingMillis is how long reading both clocks may take for their
// difference to be believed.
const maxReadingMillis = 100

// Clock is the run clock. It is safe for concurrent use.
type Clock struct {
	fsys    vfs.FS
	path    string
	source  Source
	bootID  string
	damaged bool

	// current is replaced, never changed, and only with mu held.
	current atomic.Pointer[state]
	started atomic.Bool

	mu      sync.Mutex
	journal *journal.Journal // nil until the file could be read
	unsaved bool
	// misleading means that the file, if a later boot read it, could make
	// messages look too old.
	misleading bool
}

// Open reads the clock's file, and never writes. What cannot be read only makes
// messages look younger. The folder must exist before Start.
func Open(fsys vfs.FS, path string, source Source) *Clock {
	c := &Clock{fsys: fsys, path: path, source: source, bootID: source.BootID()}
	file, contents, err := journal.Open(fsys, path)
	c.journal, c.damaged = file, err != nil || contents.Damaged
	var recorded state
	if count := len(contents.Entries); count > 0 {
		if last, ok := decodeState(contents.Entries[count-1]); ok {
			recorded = last
		} else {
			c.damaged = true
		}
	}
	if c.damaged || contents.Torn {
		// The lost entry may have begun another boot, or taken back a wrong date.
		recorded.forgetWallClock()
	}
	c.current.Store(&recorded)
	c.misleading = err != nil
	return c
}

// Damaged reports whether Open found the file damaged or could not read it.
func (c *Clock) Damaged() bool { return c.damaged }

// BootID names the machine's current boot.
func (c *Clock) BootID() string { return c.bootID }

// Start sets the run clock going, given the highest stamp on any stored message,
// or 0. Call it once, before stamping anything. After an error the clock works,
// and Tick retries the write.
func (c *Clock) Start(latestStamp int64) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.damaged {
		vfs.KeepWholeAside(c.fsys, c.path)
	}
	next := *c.current.Load()
	sinceBoot := c.source.SinceBoot().Milliseconds()
	if next.bootID != c.bootID || next.runAtBoot+sinceBoot < max(next.run, latestStamp) {
		// The file would claim this boot's messages for the previous one.
		c.misleading = c.misleading || next.trusted && next.running
		next = next.nextBoot(c.bootID, sinceBoot, latestStamp)
	}
	next.running = true
	c.current.Store(&next)
	c.started.Store(true)
	c.unsaved = true
	return c.refresh()
}

// Now returns the wall clock, in milliseconds since 1970, and the run clock.
// Before Start the run clock stands at its recorded value.
func (c *Clock) Now() (wallMillis, runMillis int64) {
	_, runMillis = c.read()
	return c.source.Wall().UnixMilli(), runMillis
}

func (c *Clock) read() (*state, int64) {
	started := c.started.Load()
	s := c.current.Load()
	if !started {
		return s, s.run
	}
	return s, s.runAtBoot + c.source.SinceBoot().Milliseconds()
}

// Cutoff returns the highest stamp such that every message stamped at or below
// it is certainly at least maxAge old. It may be negative. Since stamps are
// rounded, a message passes it one millisecond late.
func (c *Clock) Cutoff(maxAge time.Duration) int64 {
	s, run := c.read()
	ageMillis := maxAge.Milliseconds()
	if maxAge%time.Millisecond > 0 {
		ageMillis++
	}
	return s.creditTimeOff(run - ageMillis - 1)
}

// TimeOff returns how many milliseconds older a message certainly is than its stamp says, since
// the machine was switched off. It changes for any stamp only if it does for 0.
func (c *Clock) TimeOff(stamp int64) (millis int64) {
	s := c.current.Load()
	for _, boot := range s.past {
		if s.hasLowSkew && stamp <= boot.lastStamp {
			millis = max(millis, s.timeOffSince(boot.skew))
		}
	}
	return millis
}

// Tick watches the wall clock; call it every second. It writes only when that
// clock first becomes trusted or is stepped while trusted, or to retry.
func (c *Clock) Tick() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	if !c.started.Load() || !c.current.Load().running {
		return nil
	}
	return c.refresh()
}

// Close records the run clock. Call it after the last message has been stamped.
func (c *Clock) Close() error {
	c.mu.Lock()
	defer c.mu.Unlock()
	next := *c.current.Load()
	if !c.started.Load() || !next.running {
		return nil
	}
	next.running = false
	c.current.Store(&next)
	c.unsaved = true
	return c.refresh()
}

func (c *Clock) refresh() error {
	next := *c.current.Load()
	wasTrusted := next.trusted
	skew, trusted := c.trustedSkew()
	changed := trusted && next.observe(skew)
	if changed {
		c.current.Store(&next)
		c.unsaved = true
		c.misleading = c.misleading || wasTrusted
	}
	if !c.unsaved {
		return nil
	}
	if err := c.save(); err != nil {
		c.retract()
		return fmt.Errorf("clock: %w", err)
	}
	c.unsaved, c.misleading = false, false
	return nil
}

// trustedSkew asks twice, because the clock may be set between any two calls.
func (c *Clock) trustedSkew() (int64, bool) {
	if !c.source.Synced() {
		return 0, false
	}
	_, before := c.read()
	wall := c.source.Wall().UnixMilli()
	_, after := c.read()
	return wall - after, after-before <= maxReadingMillis && c.source.Synced()
}

func (c *Clock) save() (err error) {
	if c.journal == nil {
		if c.journal, _, err = journal.Open(c.fsys, c.path); err != nil {
			return err
		}
	}
	current, run := c.read()
	saved := *current
	saved.run = run
	entry := saved.encode()
	return c.journal.Append(entry, func() [][]byte { return [][]byte{entry} })
}

// retract removes a misleading file that cannot be corrected, which works even
// on a full disk. Having no file is always safe.
func (c *Clock) retract() {
	if !c.misleading {
		return
	}
	if err := c.fsys.Remove(c.path); err == nil || errors.Is(err, fs.ErrNotExist) {
		c.misleading = c.fsys.SyncDir(filepath.Dir(c.path)) != nil
	}
}
