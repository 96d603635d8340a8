package admin

import (
	"runtime"
	"testing"

	"runnel/internal/api"
)

func TestStatusShowsWhatALeakWouldHold(t *testing.T) {
	const goroutines, bytesEach = 500, 64 << 10
	r := newRig(t)
	release := make(chan struct{})
	defer close(release)
	for range goroutines {
		held := make([]byte, bytesEach)
		go func() {
			<-release
			runtime.KeepAlive(held)
		}()
	}
	runtime.GC()
	if got := decoded[api.Status](r.send("GET /api/status", "")).Runtime; got.Goroutines < goroutines || got.LiveHeapBytes < goroutines*bytesEach {
		t.Errorf("got %+v", got)
	}
}
