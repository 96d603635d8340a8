package replica

import (
	"bytes"
	"context"
	"net"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/storage/clock"
	"runnel/test/support/clocktest"
	"runnel/test/support/memfs"
)

// pipeListener accepts connections in memory.
type pipeListener chan net.Conn

func (l pipeListener) Accept() (net.Conn, error) {
	socket, open := <-l
	if !open {
		return nil, net.ErrClosed
	}
	return socket, nil
}

func (l pipeListener) Close() error {
	close(l)
	return nil
}

func (pipeListener) Addr() net.Addr { return &net.TCPAddr{} }

// bufferedPipe is a net.Pipe on which both ends can write at once, as on a socket.
func bufferedPipe() (near, far net.Conn) {
	near, nearInside := net.Pipe()
	far, farInside := net.Pipe()
	go carry(farInside, nearInside)
	go carry(nearInside, farInside)
	return near, far
}

func carry(to, from net.Conn) {
	reads := make(chan []byte, 64)
	defer close(reads)
	go func() {
		defer to.Close()
		for data := range reads {
			_, _ = to.Write(data) // the reader may have hung up
		}
	}()
	for buffer := make([]byte, 16<<10); ; {
		n, err := from.Read(buffer)
		if err != nil {
			return
		}
		reads <- bytes.Clone(buffer[:n])
	}
}

type bubbleClock struct {
	*clocktest.Source
	booted time.Time
}

func (bubbleClock) Wall() time.Time            { return time.Now() }
func (c bubbleClock) SinceBoot() time.Duration { return time.Since(c.booted) }

// simulate replaces the network and the machine's clock with ones that work in a
// synctest bubble. The test that calls it cannot be parallel.
func simulate(t *testing.T) {
	realListen, realDial, realClock := listen, dialContext, newClock
	t.Cleanup(func() { listen, dialContext, newClock = realListen, realDial, realClock })
	newClock = func() clock.Source { return bubbleClock{clocktest.New(), time.Now()} }
	port := make(pipeListener)
	listen = func(_, _ string) (net.Listener, error) { return port, nil }
	dialContext = func(context.Context, string, string) (net.Conn, error) {
		near, far := bufferedPipe()
		port <- far
		return near, nil
	}
}

func TestIdlePairWritesNothingForHours(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		simulate(t)
		leader, followerDisk := lead(t, memfs.New()), memfs.New()
		defer leader.close()
		stop := leader.follow(followerDisk)
		defer stop()
		leader.awaitInSync()
		stream := leader.declare("stream", streamArguments())
		leader.declare("queue", nil)
		for range 10 {
			leader.publish("stream", 1500, 0)
			leader.publish("queue", 1500, 0)
		}
		_, err := stream.SetBookmark("reader", firstPosition)
		must(t, err)
		time.Sleep(testConfig().Storage.CompressAfter + time.Minute) // which writes, once

		for name, disk := range map[string]*memfs.FS{"leader": leader.disk, "follower": followerDisk} {
			var first sync.Once
			disk.SetHook(func(op memfs.Op) error {
				if op.Kind.Changes() {
					first.Do(func() { t.Errorf("the %s: %s of %s", name, op.Kind, op.Path) })
				}
				return nil
			})
			defer disk.SetHook(nil)
		}
		time.Sleep(3 * time.Hour)
		if !leader.hasFollowerInSync() {
			t.Error("the follower is no longer in sync")
		}
	})
}
