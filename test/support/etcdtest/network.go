package etcdtest

import (
	"fmt"
	"maps"
	"net"
	"os"
	"path/filepath"
	"sync"
	"testing"

	"runnel/test/support/testenv"
)

// Network partitions processes that all dial the same addresses. It finds out
// from the kernel which of the test's children made a connection, and has a Relay for
// each caller and address.
type Network struct {
	t testing.TB

	mu       sync.Mutex
	pids     map[string]int
	relays   map[route]*Relay
	cuts     map[[2]string]bool
	isolated map[string]bool
	closed   bool
}

type route struct{ from, to, target string }

// NewNetwork skips the test on a system that cannot say whose a socket is.
func NewNetwork(t testing.TB) *Network {
	probe, err := net.Dial("tcp", listen(t, func(conn net.Conn) {
		defer conn.Close()
		_, _ = conn.Read(make([]byte, 1)) // until the probe is closed
	}))
	must(t, err)
	defer probe.Close()
	if _, err := peerInode(probe); err != nil {
		testenv.Unavailable(t, "cannot tell processes apart by their sockets: %v", err)
	}
	n := &Network{t: t, pids: map[string]int{}, relays: map[route]*Relay{}, cuts: map[[2]string]bool{}, isolated: map[string]bool{}}
	t.Cleanup(func() { n.change(func() { n.closed = true }) })
	return n
}

// Attach says which process is that host from now on.
func (n *Network) Attach(host string, pid int) { n.change(func() { n.pids[host] = pid }) }

// Expose returns an address that leads to one of a host's own.
func (n *Network) Expose(host, target string) string {
	return listen(n.t, func(conn net.Conn) {
		path := route{n.caller(conn), host, target}
		var relay *Relay
		n.change(func() {
			if n.relays[path] == nil {
				n.relays[path] = newRelay(target)
			}
			relay = n.relays[path]
		})
		relay.serve(conn)
	})
}

// Cut parts two hosts.
func (n *Network) Cut(a, b string) { n.change(func() { n.cuts[[2]string{a, b}] = true }) }

// Isolate parts a host from all others.
func (n *Network) Isolate(host string) { n.change(func() { n.isolated[host] = true }) }

// Mend undoes every Cut and Isolate.
func (n *Network) Mend() {
	n.change(func() {
		clear(n.cuts)
		clear(n.isolated)
	})
}

func (n *Network) change(apply func()) {
	n.mu.Lock()
	defer n.mu.Unlock()
	apply()
	for r, relay := range n.relays {
		switch {
		case n.closed:
			relay.close()
		case n.isolated[r.from], n.isolated[r.to], n.cuts[[2]string{r.from, r.to}], n.cuts[[2]string{r.to, r.from}]:
			relay.Cut()
		default:
			relay.Mend()
		}
	}
}

// caller returns the host at the other end, or "" if it has hung up already.
func (n *Network) caller(conn net.Conn) string {
	inode, err := peerInode(conn)
	if err != nil {
		return ""
	}
	socket := fmt.Sprintf("socket:[%d]", inode)
	n.mu.Lock()
	pids := maps.Clone(n.pids)
	n.mu.Unlock()
	for host, pid := range pids {
		descriptors, _ := filepath.Glob(fmt.Sprintf("/proc/%d/fd/*", pid)) // the pattern is well formed
		for _, descriptor := range descriptors {
			if link, err := os.Readlink(descriptor); err == nil && link == socket {
				return host
			}
		}
	}
	return ""
}
