package replica

import (
	"bytes"
	"context"
	"crypto/ed25519"
	"crypto/hmac"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/tls"
	"crypto/x509"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"net"
	"time"
)

const (
	// linkVersion changes with the frames or the format of the files.
	linkVersion = 2
	// linkName labels all that is derived from the secret or the session.
	linkName = "runnel replication"
	// keyRounds slows the guessing of a secret by whoever poses as a leader.
	keyRounds        = 20_000
	handshakeTimeout = 5 * time.Second
	maxGreetingBytes = 64 << 10
)

// What a link is for.
const (
	purposeFollow = "follow"
	purposeClient = "client"
)

var errWrongSecret = errors.New("the two nodes have different secrets (replication.secret)")

// Credentials secure the links between the nodes of one cluster. A link is TLS 1.3
// with a throwaway certificate. Each end then proves that it has the secret and
// sees the same session, which nobody in the middle can.
type Credentials struct {
	key            []byte
	client, server *tls.Config
}

// NewCredentials takes some milliseconds.
func NewCredentials(secret string) (*Credentials, error) {
	key, err := pbkdf2.Key(sha256.New, secret, []byte(linkName), keyRounds, sha256.Size)
	if err != nil {
		return nil, err
	}
	public, private, err := ed25519.GenerateKey(rand.Reader)
	if err != nil {
		return nil, err
	}
	certificate, err := x509.CreateCertificate(rand.Reader, new(x509.Certificate), new(x509.Certificate), public, private)
	if err != nil {
		return nil, err
	}
	return &Credentials{
		key:    key,
		client: &tls.Config{MinVersion: tls.VersionTLS13, InsecureSkipVerify: true, DynamicRecordSizingDisabled: true},
		server: &tls.Config{
			MinVersion: tls.VersionTLS13, SessionTicketsDisabled: true, DynamicRecordSizingDisabled: true,
			Certificates: []tls.Certificate{{Certificate: [][]byte{certificate}, PrivateKey: private}},
		},
	}, nil
}

// greeting is the first that each end says.
type greeting struct {
	Version int    `json:"version"`
	Purpose string `json:"purpose,omitempty"`
	Name    string `json:"name,omitempty"`
	Node    string `json:"node,omitempty"`
	Cluster string `json:"cluster,omitempty"`
	Epoch   uint64 `json:"epoch,omitempty"`
	// Following, Copied and Sequence are a follower's, as in its [Identity].
	Following bool   `json:"following,omitempty"`
	Copied    uint64 `json:"copied,omitempty"`
	Sequence  uint64 `json:"sequence,omitempty"`
	// Client is set on a link that passes one on.
	Client *clientInfo `json:"client,omitempty"`
	// Refusal is why the answering node will not go on.
	Refusal string `json:"refusal,omitempty"`
}

// link is a connection whose other end has the secret.
type link struct {
	*tls.Conn
}

// Close does not wait to say goodbye to a node that may be frozen.
func (l link) Close() error { return l.NetConn().Close() }

func (c *Credentials) proof(l link, role string) ([]byte, error) {
	state := l.ConnectionState()
	session, err := state.ExportKeyingMaterial("EXPORTER-"+linkName, []byte(role), sha256.Size)
	mac := hmac.New(sha256.New, c.key)
	mac.Write(session)
	return mac.Sum(nil), err
}

func (c *Credentials) prove(l link, role string) error {
	proof, err := c.proof(l, role)
	if err == nil {
		_, err = l.Write(proof)
	}
	return err
}

func (c *Credentials) check(l link, role string) error {
	want, err := c.proof(l, role)
	if err != nil {
		return err
	}
	got := make([]byte, len(want))
	if _, err := io.ReadFull(l, got); err != nil {
		return err
	}
	if !hmac.Equal(got, want) {
		return errWrongSecret
	}
	return nil
}

// dialContext is a variable so that a test can run on simulated time, which sockets would hold up.
var dialContext = new(net.Dialer).DialContext

// dial returns a link to a leader, and its greeting.
func (c *Credentials) dial(ctx context.Context, address string, own greeting) (link, greeting, error) {
	ctx, cancel := context.WithTimeout(ctx, handshakeTimeout)
	defer cancel()
	socket, err := dialContext(ctx, "tcp", address)
	if err != nil {
		return link{}, greeting{}, err
	}
	stop := context.AfterFunc(ctx, func() { socket.Close() })
	l := link{tls.Client(socket, c.client)}
	answer, err := c.handshake(l, own)
	if !stop() {
		err = fmt.Errorf("%s did not answer: %w", address, ctx.Err())
	}
	if err != nil {
		socket.Close()
		return link{}, greeting{}, err
	}
	return l, answer, nil
}

func (c *Credentials) handshake(l link, own greeting) (greeting, error) {
	if err := l.Handshake(); err != nil {
		return greeting{}, fmt.Errorf("%s does not answer as a runnel's replication.listen: %w", l.RemoteAddr(), err)
	}
	if err := errors.Join(c.prove(l, "caller"), l.writeGreeting(own)); err != nil {
		return greeting{}, err
	}
	if err := c.check(l, "listener"); err != nil {
		return greeting{}, err
	}
	answer, err := l.readGreeting()
	switch {
	case err != nil || answer.Refusal == "":
		return answer, err
	case bytes.Equal(l.ConnectionState().PeerCertificates[0].Raw, c.server.Certificates[0].Certificate[0]):
		return answer, fmt.Errorf("%s is this very node; check replication.follow, or with etcd each node's replication.advertise", l.RemoteAddr())
	default:
		return answer, errors.New(answer.Refusal)
	}
}

// accept secures a connection that came in, and returns the caller's greeting.
// It leaves a deadline for the answer.
func (c *Credentials) accept(socket net.Conn) (link, greeting, error) {
	l := link{tls.Server(socket, c.server)}
	_ = l.SetDeadline(time.Now().Add(handshakeTimeout)) // a closed socket fails below
	if err := l.Handshake(); err != nil {
		return l, greeting{}, err
	}
	if err := c.check(l, "caller"); err != nil {
		// A stranger gets no proof to guess from, only one that is wrong.
		if _, writeErr := l.Write(make([]byte, sha256.Size)); writeErr == nil {
			_, _ = io.CopyN(io.Discard, l, maxGreetingBytes) // closing first could take the answer with it
		}
		return l, greeting{}, err
	}
	if err := c.prove(l, "listener"); err != nil {
		return l, greeting{}, err
	}
	caller, err := l.readGreeting()
	return l, caller, err
}

const kindGreeting = 'G'

func (l link) writeGreeting(g greeting) error {
	g.Version = linkVersion
	encoded, err := json.Marshal(g)
	if err != nil {
		return err
	}
	w := newFrameWriter(l)
	return errors.Join(w.frame(kindGreeting, encoded, nil), w.Flush())
}

// readGreeting reads a greeting and nothing beyond it.
func (l link) readGreeting() (g greeting, err error) {
	kind, p, err := (&frameReader{source: l, limit: maxGreetingBytes}).next()
	if err != nil {
		return g, err
	}
	if kind != kindGreeting || json.Unmarshal(p.rest, &g) != nil {
		return g, errMalformed
	}
	if g.Version != linkVersion {
		return g, fmt.Errorf("the nodes replicate in versions %d and %d; run the same runnel on both", linkVersion, g.Version)
	}
	return g, nil
}
