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

// leaderWait is how long a client of a follower waits for there to be a leader.
const leaderWait = 5 * time.Second

// clientInfo is what a follower has seen of a client. The leader judges the
// client by these, and never by the follower's own address.
type clientInfo struct {
	Protocol   string         `json:"protocol"`
	Remote     netip.AddrPort `json:"remote"`
	Local      netip.AddrPort `json:"local"`
	TLSVersion uint16         `json:"tls_version,omitempty"`
	TLSCipher  uint16         `json:"tls_cipher,omitempty"`
	// Certificate is set if the follower has verified it.
	Certificate []byte `json:"certificate,omitempty"`
}

func describeClient(protocol string, socket net.Conn) *clientInfo {
	info := &clientInfo{Protocol: protocol}
	if remote, ok := socket.RemoteAddr().(*net.TCPAddr); ok {
		info.Remote = remote.AddrPort()
	}
	if local, ok := socket.LocalAddr().(*net.TCPAddr); ok {
		info.Local = local.AddrPort()
	}
	if secured, ok := socket.(interface{ ConnectionState() tls.ConnectionState }); ok {
		state := secured.ConnectionState()
		info.TLSVersion, info.TLSCipher = state.Version, state.CipherSuite
		if len(state.VerifiedChains) > 0 {
			info.Certificate = state.VerifiedChains[0][0].Raw
		}
	}
	return info
}

// proxiedClient is a client as the leader's server sees it.
type proxiedClient struct {
	link
	remote, local net.Addr
	state         tls.ConnectionState
}

func newProxiedClient(k link, info *clientInfo) (*proxiedClient, error) {
	c := &proxiedClient{
		link: k, remote: net.TCPAddrFromAddrPort(info.Remote), local: net.TCPAddrFromAddrPort(info.Local),
		state: tls.ConnectionState{Version: info.TLSVersion, CipherSuite: info.TLSCipher, HandshakeComplete: info.TLSVersion != 0},
	}
	if info.Certificate != nil {
		certificate, err := x509.ParseCertificate(info.Certificate)
		if err != nil {
			return nil, err
		}
		c.state.PeerCertificates = []*x509.Certificate{certificate}
		c.state.VerifiedChains = [][]*x509.Certificate{c.state.PeerCertificates}
	}
	return c, nil
}

func (c *proxiedClient) RemoteAddr() net.Addr                 { return c.remote }
func (c *proxiedClient) LocalAddr() net.Addr                  { return c.local }
func (c *proxiedClient) ConnectionState() tls.ConnectionState { return c.state }

// proxy is the way to one leader. Its clients are cut off when it ends, since a
// leader that is frozen would never hang up on them.
type proxy struct {
	lifetime context.Context
	address  string
	// known is closed once cluster is that of a leader whom this node may follow.
	known   chan struct{}
	once    sync.Once
	cluster string
}

func (p *proxy) noteLeader(leader greeting) {
	p.once.Do(func() {
		p.cluster = leader.Cluster
		close(p.known)
	})
}

func (f *Follower) startProxy(ctx context.Context, address string) *proxy {
	p := &proxy{lifetime: ctx, address: address, known: make(chan struct{})}
	f.setProxy(p)
	return p
}

func (f *Follower) setProxy(p *proxy) {
	f.mu.Lock()
	defer f.mu.Unlock()
	close(f.changed)
	f.proxy, f.changed = p, make(chan struct{})
}

// Proxy connects a client of any protocol to the leader, and returns when either has hung up.
// While there is no leader it waits a little, and offers the client to takeHere.
func (f *Follower) Proxy(protocol string, socket net.Conn, takeHere func(net.Conn) bool) {
	patience, cancel := context.WithTimeout(context.Background(), leaderWait)
	defer cancel()
	for !takeHere(socket) {
		f.mu.Lock()
		p, changed := f.proxy, f.changed
		f.mu.Unlock()
		if p != nil && p.forward(patience, f.Credentials, protocol, socket) {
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

// forward reports false if the leader could not be reached, and the client is untouched.
func (p *proxy) forward(patience context.Context, credentials *Credentials, protocol string, socket net.Conn) bool {
	select {
	case <-p.known:
	default:
		return false
	}
	dialing, cancel := context.WithCancel(patience)
	defer cancel()
	defer context.AfterFunc(p.lifetime, cancel)()
	k, _, err := credentials.dial(dialing, p.address, greeting{Purpose: purposeClient, Cluster: p.cluster, Client: describeClient(protocol, socket)})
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
	// halfCloseTimeout is how long one direction may outlast the other.
	halfCloseTimeout = 5 * time.Second
)

// relay copies one direction, and passes its end on.
func relay(to, from net.Conn, cut func()) {
	// Hiding the sockets' own ways to copy keeps to this buffer.
	_, _ = io.CopyBuffer(struct{ io.Writer }{to}, struct{ io.Reader }{from}, make([]byte, relayBufferBytes))
	time.AfterFunc(halfCloseTimeout, cut)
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
