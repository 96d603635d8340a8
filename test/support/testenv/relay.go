package testenv

import (
	"net"
	"sync"
	"testing"
	"time"
)

// relayBacklog is how many reads a relay holds in each direction of a connection.
const relayBacklog = 4096

// Relay is a bad link: a TCP relay on loopback that can delay, slow, stall and cut.
type Relay struct {
	listener net.Listener

	mu      sync.Mutex
	changed *sync.Cond
	target  string
	link    Link
	// epoch counts the cuts.
	epoch    int
	sockets  []net.Conn
	accepted int
}

// Link is how a relay behaves. The zero value passes everything at once.
type Link struct {
	// Delay is added in each direction.
	Delay time.Duration
	// BytesPerSecond limits each direction. The relay buffers what waits, so the sender does not feel it.
	BytesPerSecond int
	// Stalled holds all traffic, hang-ups too, until it is unset.
	Stalled bool
}

// NewRelay returns a relay to target that lasts as long as the test.
func NewRelay(t testing.TB, target string) *Relay {
	t.Helper()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	r := &Relay{listener: listener, target: target}
	r.changed = sync.NewCond(&r.mu)
	t.Cleanup(func() {
		listener.Close()
		r.Cut()
	})
	go r.accept()
	return r
}

// Addr returns where the relay listens.
func (r *Relay) Addr() string { return r.listener.Addr().String() }

// Set changes the link, for open connections too.
func (r *Relay) Set(link Link) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.link = link
	r.changed.Broadcast()
}

// Point sends new connections to target. With "" they are hung up on, which
// keeps them from a port that a dead server has given up to someone else.
func (r *Relay) Point(target string) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.target = target
}

// Cut closes every connection, and loses what is on its way.
func (r *Relay) Cut() {
	r.mu.Lock()
	defer r.mu.Unlock()
	for _, socket := range r.sockets {
		socket.Close()
	}
	r.sockets = nil
	r.epoch++
	r.changed.Broadcast()
}

// Accepted returns how many connections there have been.
func (r *Relay) Accepted() int {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.accepted
}

func (r *Relay) accept() {
	for {
		near, err := r.listener.Accept()
		if err != nil {
			return
		}
		if !r.connect(near) {
			near.Close()
		}
	}
}

func (r *Relay) connect(near net.Conn) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.accepted++
	if r.target == "" {
		return false
	}
	far, err := net.Dial("tcp", r.target)
	if err != nil {
		return false
	}
	r.sockets = append(r.sockets, near, far)
	go r.carry(far, near, r.epoch)
	go r.carry(near, far, r.epoch)
	return true
}

// packet is one read. It is empty for a hang-up.
type packet struct {
	data []byte
	read time.Time
}

func (r *Relay) carry(to, from net.Conn, epoch int) {
	packets := make(chan packet, relayBacklog)
	go readPackets(from, packets)
	for p := range packets {
		link := r.await(epoch)
		time.Sleep(time.Until(p.read.Add(link.Delay)))
		if link.BytesPerSecond > 0 {
			time.Sleep(time.Duration(len(p.data)) * time.Second / time.Duration(link.BytesPerSecond))
		}
		if _, err := to.Write(p.data); err != nil || len(p.data) == 0 {
			to.Close()
		}
	}
}

func readPackets(from net.Conn, packets chan<- packet) {
	defer close(packets)
	buffer := make([]byte, 16<<10)
	for {
		n, _ := from.Read(buffer)
		packets <- packet{append([]byte(nil), buffer[:n]...), time.Now()}
		if n == 0 {
			return
		}
	}
}

// await returns the link once it is not stalled. After a cut nothing is held up.
func (r *Relay) await(epoch int) Link {
	r.mu.Lock()
	defer r.mu.Unlock()
	for r.link.Stalled && r.epoch == epoch {
		r.changed.Wait()
	}
	if r.epoch != epoch {
		return Link{}
	}
	return r.link
}
