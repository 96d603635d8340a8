package clock

import (
	"errors"
	"slices"
	"syscall"
	"testing"
	"time"

	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

const (
	path = "clock"
	day  = 24 * time.Hour
	year = 365 * day
)

var must = vfstest.Must

// box is a machine with a broker on it, and knows the true time.
type box struct {
	*Clock
	t       testing.TB
	fsys    *memfs.FS
	source  *clocktest.Source
	now     time.Time
	written []message
}

type message struct {
	stamp int64
	at    time.Time
}

func newBox(t testing.TB) *box {
	b := &box{t: t, fsys: memfs.New(), source: clocktest.New()}
	b.now = b.source.Wall()
	must(t, b.start())
	return b
}

func (b *box) start() error {
	b.Clock = Open(b.fsys, path, b.source)
	if len(b.written) == 0 {
		return b.Start(0)
	}
	return b.Start(b.written[len(b.written)-1].stamp)
}

func (b *box) pass(d time.Duration) {
	b.now = b.now.Add(d)
	b.source.Advance(d)
}

func (b *box) reboot(off time.Duration, in1970 bool) {
	b.now = b.now.Add(off)
	b.source.Reboot(off)
	b.setRight()
	if in1970 {
		b.source.SetSynced(false)
		b.source.SetWall(time.Unix(0, 0))
	}
}

func (b *box) setRight() {
	b.source.SetWall(b.now)
	b.source.SetSynced(true)
}

func (b *box) publish() message {
	_, stamp := b.Now()
	b.written = append(b.written, message{stamp, b.now})
	return message{stamp, b.now}
}

// wantAge checks the age that the clock gives a message, to within two seconds.
func (b *box) wantAge(m message, want time.Duration) {
	b.t.Helper()
	if m.stamp > b.Cutoff(want-2*time.Second) {
		b.t.Errorf("the message looks younger than %v", want)
	}
	if m.stamp <= b.Cutoff(want+time.Second) {
		b.t.Errorf("the message looks older than %v", want)
	}
}

func TestCutoffPassesAStampOneMillisecondLate(t *testing.T) {
	b := newBox(t)
	m := b.publish()
	b.pass(time.Hour)
	if got := b.Cutoff(time.Hour); got != m.stamp-1 {
		t.Errorf("cutoff %d for stamp %d", got, m.stamp)
	}
	if wall, run := b.Now(); wall != b.now.UnixMilli() || run != m.stamp+3_600_000 || b.BootID() != b.source.BootID() {
		t.Errorf("wall %d, run %d, boot %s", wall, run, b.BootID())
	}
}

func TestWhatCountsTowardsAge(t *testing.T) {
	restart := func(b *box) { must(b.t, b.start()) }
	for name, c := range map[string]struct {
		events func(b *box)
		want   time.Duration
	}{
		"killed":           {func(b *box) { b.pass(day); restart(b) }, day},
		"stopped":          {func(b *box) { must(b.t, b.Close()); b.pass(day); restart(b) }, day},
		"stepped forward":  {func(b *box) { b.source.StepWall(year); must(b.t, b.Tick()) }, 0},
		"stepped back":     {func(b *box) { b.pass(day); b.source.StepWall(-year); must(b.t, b.Tick()) }, day},
		"off, trusted":     {func(b *box) { b.pass(time.Hour); b.reboot(day, false); restart(b) }, day + time.Hour},
		"off, in 1970":     {func(b *box) { b.pass(time.Hour); b.reboot(day, true); restart(b) }, 0},
		"stopped, in 1970": {func(b *box) { b.pass(time.Hour); must(b.t, b.Close()); b.reboot(day, true); restart(b) }, time.Hour},
		"off, corrected later": {func(b *box) {
			b.reboot(day, true)
			restart(b)
			b.setRight()
			must(b.t, b.Tick())
		}, day},
		"off, then stepped forward while trusted": {func(b *box) {
			b.reboot(day, false)
			restart(b)
			b.source.StepWall(year)
			must(b.t, b.Tick())
		}, day},
		"off twice, in 1970 between": {func(b *box) { b.reboot(day, true); restart(b); b.reboot(day, false); restart(b) }, 2 * day},
		"off twice, in 1970 at last": {func(b *box) { b.reboot(day, false); restart(b); b.reboot(day, true); restart(b) }, day},
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			m := b.publish()
			c.events(b)
			b.wantAge(m, c.want)
		})
	}
}

func TestMessagesBeforeTheCorrectionAreNotChargedTheTimeOff(t *testing.T) {
	b := newBox(t)
	before := b.publish()
	b.reboot(year, true)
	must(t, b.start())
	after := b.publish()
	b.pass(time.Minute)
	b.setRight()
	must(t, b.Tick())
	b.wantAge(before, year+time.Minute)
	b.wantAge(after, time.Minute)
}

func TestManyRebootsKeepAgesClose(t *testing.T) {
	b := newBox(t)
	for range 300 {
		b.publish()
		b.reboot(day, false)
		must(t, b.start())
	}
	for _, m := range b.written {
		age := b.now.Sub(m.at)
		if m.stamp > b.Cutoff(age*7/10) || m.stamp <= b.Cutoff(age+time.Second) {
			t.Errorf("a message of age %v looks much younger, or older", age)
		}
	}
	if b.fsys.UsedBytes() != 4096 {
		t.Errorf("the file takes %d bytes", b.fsys.UsedBytes())
	}
}

func TestTickWritesOnlyNews(t *testing.T) {
	b := newBox(t)
	b.reboot(day, true)
	must(t, b.start())
	for _, c := range []struct {
		name   string
		event  func()
		writes int64
	}{
		{"untrusted step", func() { b.source.StepWall(day) }, 0},
		{"becomes trusted", b.setRight, 1},
		{"idle", func() { b.pass(year) }, 0},
		{"jitter", func() { b.source.StepWall(100 * time.Millisecond) }, 0},
		{"trusted step", func() { b.source.StepWall(-time.Minute) }, 1},
		{"trust lost", func() { b.source.SetSynced(false) }, 0},
		{"trust regained", b.setRight, 0},
	} {
		before := b.fsys.Counts().Writes
		c.event()
		must(t, errors.Join(b.Tick(), b.Tick()))
		if got := b.fsys.Counts().Writes - before; got != c.writes {
			t.Errorf("%s: %d writes, want %d", c.name, got, c.writes)
		}
	}
}

func TestFailedStartIsRetriedByTick(t *testing.T) {
	b := newBox(t)
	b.fsys = memfs.New()
	vfstest.Fill(b.fsys)
	if err := b.start(); !errors.Is(err, syscall.ENOSPC) {
		t.Fatalf("Start on a full disk: %v", err)
	}
	m := b.publish()
	b.pass(time.Hour)
	b.wantAge(m, time.Hour)
	b.fsys.SetCapacity(1 << 20)
	must(t, b.Tick())
	b.reboot(day, false)
	must(t, b.start())
	b.wantAge(m, day+time.Hour)
}

func TestDamageForgetsOnlyTheTimeOff(t *testing.T) {
	for name, harm := range map[string]func(b *box){
		"zeroed":     func(b *box) { vfstest.Edit(t, b.fsys, path, vfstest.Zero(0, 4096)) },
		"cut":        func(b *box) { vfstest.Edit(t, b.fsys, path, vfstest.Cut(30)) },
		"flipped":    func(b *box) { vfstest.Edit(t, b.fsys, path, vfstest.Flip(3)) },
		"unreadable": func(b *box) { must(t, b.fsys.SetUnreadable(path, 0, 512)) },
	} {
		t.Run(name, func(t *testing.T) {
			b := newBox(t)
			m := b.publish()
			b.pass(time.Hour)
			b.publish()
			harm(b)
			for _, wantDamaged := range []bool{true, false} {
				b.reboot(day, false)
				must(t, b.start())
				if b.Damaged() != wantDamaged {
					t.Errorf("Damaged = %v", b.Damaged())
				}
			}
			b.wantAge(m, time.Hour+day)
		})
	}
}

func TestSystemClocksAgree(t *testing.T) {
	source := System()
	readings := make([]time.Duration, 1000)
	for i := range readings {
		readings[i] = source.SinceBoot()
	}
	if readings[0] <= 0 || !slices.IsSorted(readings) {
		t.Errorf("the time since boot went from %v to %v, not always rising", readings[0], readings[999])
	}
	if source.BootID() == "" || source.BootID() != System().BootID() {
		t.Errorf("boot ID %q", source.BootID())
	}
	if source.Synced() && source.Wall().Year() < firstPlausibleYear {
		t.Errorf("trusted in %v", source.Wall())
	}
}

func TestSystemCatchesUpAfterSleep(t *testing.T) {
	// Sleep leaves the time since boot too low, and the wall clock drifted.
	s := &system{origin: time.Now()}
	s.wallDrift.Store(int64(-time.Hour))
	before := System().SinceBoot()
	if got := s.SinceBoot(); got < before/2 {
		t.Errorf("%v since boot, want about %v", got, before)
	}
}

func BenchmarkNow(b *testing.B) {
	c := Open(memfs.New(), path, System())
	must(b, c.Start(0))
	for b.Loop() {
		c.Now()
	}
}
