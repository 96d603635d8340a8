package replica

import (
	"context"
	"crypto/tls"
	"crypto/x509"
	"io"
	"net"
	"net/netip"
	"sync"
	"time"
)

// leaderPatience is how long a client of a follower waits for there to be a leader.
const leaderPatience = 5 * time.Second

// clientFacts is what a follower has seen of a client. The leader judges the
// client by these, and never by the follower's own address.
type clientFacts struct {
	Remote     netip.AddrPort `json:"remote"`
	Local      netip.AddrPort `json:"local"`
	TLSVersion uint16         `json:"tls_version,omitempty"`
	TLSCipher  uint16         `json:"tls_cipher,omitempty"`
	// Certificate is set if the follower has verified it.
	Certificate []byte `json:"certificate,omitempty"`
}

func describeClient(socket net.Conn) *clientFacts {
	facts := new(clientFacts)
	if remote, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		facts.Remote = remote.AddrPort()
	}
	if local, ok := socket.LocalAddr().(*net.TCPAddr); ok {
		facts.Local = local.AddrPort()
	}
	if secured, ok := socket.(*tls.Conn); ok {
		state := secured.ConnectionState()
		facts.TLSVersion, facts.TLSCipher = state.Version, state.CipherSuite
		if len(state.VerifiedChains) > 0 {
			facts.Certificate = state.VerifiedChains[0][0].Raw
		}
	}
	return facts
}

// passedClient is a client as the leader's server sees it.
type passedClient struct {
	link
	remote, local net.Addr
	state         tls.ConnectionState
}

func newPassedClient(k link, facts *clientFacts) (*passedClient, error) {
	c := &passedClient{
		link: k, remote: net.TCPAddrFromAddrPort(facts.Remote), local: net.TCPAddrFromAddrPort(facts.Local),
		state: tls.ConnectionState{Version: facts.TLSVersion, CipherSuite: facts.TLSCipher, HandshakeComplete: facts.TLSVersion != 0},
	}
	if facts.Certificate != nil {
		certificate, err := x509.ParseCertificate(facts.Certificate)
		if err != nil {
			return nil, err
		}
		c.state.PeerCertificates = []*x509.Certificate{certificate}
		c.state.VerifiedChains = [][]*x509.Certificate{c.state.PeerCertificates}
	}
	return c, nil
}

func (c *passedClient) RemoteAddr() net.Addr                 { return c.remote }
func (c *passedClient) LocalAddr() net.Addr                  { return c.local }
func (c *passedClient) ConnectionState() tls.ConnectionState { return c.state }

// passage is the way to one leader. Its clients are cut off when it ends, since a
// leader that is frozen would never hang up on them.
type passage struct {
	lifetime context.Context
	address  string
	// known is closed once cluster is that of a leader whom this node may follow.
	known   chan struct{}
	once    sync.Once
	cluster string
}

func (p *passage) noteLeader(leader greeting) {
	p.once.Do(func() {
		p.cluster = leader.Cluster
		close(p.known)
	})
}

func (f *Follower) beginPassing(ctx context.Context, address string) *passage {
	p := &passage{lifetime: ctx, address: address, known: make(chan struct{})}
	f.setPassing(p)
	return p
}

func (f *Follower) setPassing(p *passage) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.passing, f.changed = p, make(chan struct{})
}

// Pass connects an AMQP client to the leader, and returns when either has hung up.
// While there is no leader it waits a little, and offers the client to takeHere.
func (f *Follower) Pass(socket net.Conn, takeHere func(net.Conn) bool) {
	patience, cancel := context.WithTimeout(context.Background(), leaderPatience)
	defer cancel()
	for !takeHere(socket) {
		f.mu.Lock()
		p, changed := f.passing, f.changed
		f.mu.Unlock()
		if p != nil && p.carry(patience, f.Credentials, socket) {
			return
		}
		select {
		case <-changed:
		case <-time.After(minRedial):
		case <-patience.Done():
			f.Logger.Debug("there is no leader for a client", "client", socket.RemoteAddr().String())
			hangUp(socket)
			return
		}
	}
}

// carry reports false if the leader could not be reached, and the client is untouched.
func (p *passage) carry(patience context.Context, credentials *Credentials, socket net.Conn) bool {
	select {
	case <-p.known:
	default:
		return false
	}
	dialing, cancel := context.WithCancel(patience)
	defer cancel()
	defer context.AfterFunc(p.lifetime, cancel)()
	k, _, err := credentials.dial(dialing, p.address, greeting{Purpose: purposeClient, Cluster: p.cluster, Client: describeClient(socket)})
	if err != nil {
		return false
	}
	cut := func() {
		k.Close()
		hangUp(socket)
	}
	defer cut()
	defer context.AfterFunc(p.lifetime, cut)()
	var upward sync.WaitGroup
	upward.Go(func() { relay(k, socket, cut) })
	relay(socket, k, cut)
	upward.Wait()
	return true
}

const (
	relayBufferBytes = 16 << 10
	// lastWordsTimeout is how long one direction may outlast the other.
	lastWordsTimeout = 5 * time.Second
)

// relay copies one direction, and passes its end on.
func relay(to, from net.Conn, cut func()) {
	// Hiding the sockets' own ways to copy keeps to this buffer.
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, relayBufferBytes))
	time.AfterFunc(lastWordsTimeout, cut)
	if half, ok := to.(interface{ CloseWrite() error }); !ok || half.CloseWrite() != nil {
		cut()
	}
}

func hangUp(socket net.Conn) {
	if secured, ok := socket.(*tls.Conn); ok {
		socket = secured.NetConn()
	}
	socket.Close()
}
