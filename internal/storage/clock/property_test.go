package clock

import (
	"math/rand/v2"
	"reflect"
	"syscall"
	"testing"
	"time"

	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// someTime is anything from 2 ms to about 100 days, with all scales equally likely.
func someTime(rng *rand.Rand) time.Duration {
	return 2*time.Millisecond + time.Duration(rng.Int64N(1<<(20+rng.IntN(34))))
}

// The one assumption is that the wall clock is right when a boot first trusts
// it. Writes may fail, so their errors are ignored.
func TestCutoffIsNeverTooHigh(t *testing.T) {
	var credited int
	for seed := range 100 {
		b, rng := newBox(t), vfstest.Rand(seed)
		for step := range 80 {
			b.randomEvent(rng)
			for _, m := range b.written {
				age := b.now.Sub(m.at)
				if m.stamp <= b.Cutoff(age+1) {
					t.Fatalf("seed %d, step %d: stamp %d looks older than its %v", seed, step, m.stamp, age)
				}
			}
			if _, run := b.Now(); len(b.written) > 0 && run < b.written[len(b.written)-1].stamp {
				t.Fatalf("seed %d, step %d: the run clock fell", seed, step)
			} else if b.Cutoff(day) > run-day.Milliseconds() {
				credited++
			}
		}
	}
	if credited < 500 {
		t.Errorf("time switched off counted in only %d checks", credited)
	}
}

func (b *box) randomEvent(rng *rand.Rand) {
	switch rng.IntN(12) {
	case 0, 1, 2:
		b.publish()
	case 3, 4:
		b.pass(someTime(rng))
	case 5:
		b.source.SetSynced(b.current.Load().trusted && !b.unsaved && rng.IntN(2) == 0)
		b.source.StepWall(someTime(rng) * time.Duration(1-2*rng.IntN(2)))
		_ = b.Tick()
		b.source.SetSynced(false)
	case 6:
		b.setRight()
		_ = b.Tick()
	case 7:
		b.pass(someTime(rng))
		_ = b.start()
	default:
		b.randomReboot(rng)
	}
}

func (b *box) randomReboot(rng *rand.Rand) {
	if rng.IntN(3) == 0 {
		cuts, _ := vfstest.Crashes(b.fsys, rng, func() { _ = b.Close() })
		if len(cuts) > 0 && rng.IntN(2) == 0 {
			b.fsys = cuts[rng.IntN(len(cuts))]
		}
	}
	b.fsys = b.fsys.PowerCut(rng)
	if rng.IntN(10) == 0 {
		b.randomDamage(rng)
	}
	b.reboot(someTime(rng), rng.IntN(3) == 0)
	switch rng.IntN(10) {
	case 0:
		b.fsys.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpWrite {
				return syscall.ENOSPC
			}
			return nil
		})
	case 1:
		cuts, _ := vfstest.Crashes(b.fsys, rng, func() { _ = b.start() })
		b.fsys = cuts[rng.IntN(len(cuts))]
		b.reboot(someTime(rng), rng.IntN(3) == 0)
	}
	_ = b.start()
}

func (b *box) randomDamage(rng *rand.Rand) {
	if size, err := vfs.FileSize(b.fsys, path); err != nil || size < 400 {
		return
	}
	position := rng.IntN(400)
	harms := []func([]byte) []byte{vfstest.Flip(position), vfstest.Zero(position, 4096), vfstest.Cut(position)}
	vfstest.Edit(b.t, b.fsys, path, harms[rng.IntN(len(harms))])
}

var sampleState = state{
	bootID: "8c1f", run: 90_000, runAtBoot: -5000, running: true, trusted: true,
	hasLowSkew: true, lowSkew: 1_767_268_800_000, highSkew: 1_767_268_860_000,
	past: []pastBoot{{lastStamp: 60_000, skew: 1_767_182_400_000}},
}

func TestGoldenBytes(t *testing.T) {
	vfstest.Golden(t, "state.hex", sampleState.encode())
	if got, ok := decodeState(sampleState.encode()); !ok || !reflect.DeepEqual(got, sampleState) {
		t.Errorf("decoded %+v, %v", got, ok)
	}
}

func FuzzDecodeState(f *testing.F) {
	f.Add(sampleState.encode())
	f.Fuzz(func(t *testing.T, entry []byte) {
		s, ok := decodeState(entry)
		if !ok {
			return
		}
		next := s.nextBoot("next", 1, 2)
		if again, ok := decodeState(next.encode()); !ok || !reflect.DeepEqual(again, next) {
			t.Errorf("%+v came back as %+v", next, again)
		}
	})
}
