package etcdtest

import (
	"net"
	"sync"
	"sync/atomic"
	"testing"
)

// Relay passes TCP connections on to one address. When it is cut, it behaves like
// a network that drops packets: nothing arrives, not even a close, and what was
// sent meanwhile arrives late, once it is mended.
type Relay struct {
	Addr string
	// Replied counts the bytes that came back from the target, and Sent those that went to it.
	Sent, Replied atomic.Int64

	target string

	mu          sync.Mutex
	changed     *sync.Cond
	holdSent    bool
	holdReplies bool
	closed      bool
	conns       map[net.Conn]bool
	tap         func([]byte)
}

// NewRelay starts a relay that ends with the test.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	r := newRelay(target)
	t.Cleanup(r.close)
	r.Addr = listen(t, r.serve)
	return r
}

func newRelay(target string) *Relay {
	r := &Relay{target: target, conns: map[net.Conn]bool{}}
	r.changed = sync.NewCond(&r.mu)
	return r
}

func (r *Relay) close() {
	r.set(func() { r.closed = true })
	r.Reset()
}

// listen serves a new address until the test ends.
func listen(t testing.TB, serve func(net.Conn)) (addr string) {
	t.Helper()
	listener, err := net.Listen("tcp", FreeAddr(t))
	must(t, err)
	t.Cleanup(func() { listener.Close() })
	go func() {
		for {
			conn, err := listener.Accept()
			if err != nil {
				return
			}
			go serve(conn)
		}
	}()
	return listener.Addr().String()
}

// Cut holds back everything.
func (r *Relay) Cut() { r.set(func() { r.holdSent, r.holdReplies = true, true }) }

// CutReplies lets requests through, and holds back the answers.
func (r *Relay) CutReplies() { r.set(func() { r.holdSent, r.holdReplies = false, true }) }

// Mend lets through what was held back, and all that follows.
func (r *Relay) Mend() { r.set(func() { r.holdSent, r.holdReplies = false, false }) }

// Reset closes every connection, and loses what was held back.
func (r *Relay) Reset() {
	r.set(func() {
		for conn := range r.conns {
			conn.Close()
		}
		clear(r.conns)
	})
}

// Tap shows every later byte, of either direction, to a function, one call at a time.
func (r *Relay) Tap(see func([]byte)) { r.set(func() { r.tap = see }) }

func (r *Relay) set(change func()) {
	r.mu.Lock()
	defer r.mu.Unlock()
	change()
	r.changed.Broadcast()
}

// pass waits while data from conn is held. It reports false if conn was reset.
func (r *Relay) pass(conn net.Conn, held *bool, data []byte) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	for *held && r.conns[conn] && !r.closed {
		r.changed.Wait()
	}
	if r.tap != nil {
		r.tap(data)
	}
	return r.conns[conn] && !r.closed
}

func (r *Relay) track(conn net.Conn) (release func()) {
	r.set(func() { r.conns[conn] = true })
	return func() {
		conn.Close()
		r.set(func() { delete(r.conns, conn) })
	}
}

func (r *Relay) serve(client net.Conn) {
	defer r.track(client)()
	if !r.pass(client, &r.holdSent, nil) {
		return
	}
	server, err := net.Dial("tcp", r.target)
	if err != nil {
		return
	}
	defer r.track(server)()
	var both sync.WaitGroup
	both.Go(func() { r.copy(server, client, &r.holdSent, &r.Sent) })
	r.copy(client, server, &r.holdReplies, &r.Replied)
	both.Wait()
}

func (r *Relay) copy(to, from net.Conn, held *bool, count *atomic.Int64) {
	defer to.Close()
	buffer := make([]byte, 64<<10)
	for {
		n, readErr := from.Read(buffer)
		if !r.pass(from, held, buffer[:n]) {
			return
		}
		count.Add(int64(n))
		if _, err := to.Write(buffer[:n]); err != nil || readErr != nil {
			return
		}
	}
}
