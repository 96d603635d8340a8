package web

import (
	"bytes"
	"context"
	"crypto/tls"
	"io"
	"net"
	"net/http"
	"net/netip"

	"runnel/internal/api"
)

// passedClient is what a follower passes on: one request, from its client's address
// and with its client's certificate.
type passedClient struct {
	net.Conn
	remote net.Addr
	state  tls.ConnectionState
}

func (c *passedClient) RemoteAddr() net.Addr                 { return c.remote }
func (c *passedClient) ConnectionState() tls.ConnectionState { return c.state }

// PassToLeader has the leader answer, for a client that knows only one address.
// The leader checks the login again.
func (r *Request) PassToLeader(maxBodyBytes int64) error {
	if r.Node.PassOn == nil || r.OnSocket {
		return notLeading(r.Replication)
	}
	body, err := r.ReadBody(maxBodyBytes)
	if err != nil {
		return err
	}
	passed := r.Clone(r.Context())
	passed.URL.Scheme, passed.URL.Host, passed.RequestURI = "http", "leader", ""
	passed.Body, passed.ContentLength, passed.TransferEncoding = io.NopCloser(bytes.NewReader(body)), int64(len(body)), nil
	if len(body) == 0 {
		passed.Body = http.NoBody
	}
	// A leader that refused with the body unread would reset the link, and its answer with it.
	passed.Header.Set("Expect", "100-continue")
	transport := http.Transport{DialContext: r.dialLeader, DisableKeepAlives: true, DisableCompression: true, ExpectContinueTimeout: bulkTimeout}
	answer, err := transport.RoundTrip(passed)
	if err != nil {
		return api.Errorf(http.StatusServiceUnavailable, "this node is a follower, and has no answer from a leader; the request may or may not have been carried out")
	}
	defer answer.Body.Close()
	for _, name := range [...]string{"Content-Type", "Retry-After", "Www-Authenticate"} {
		r.Writer.Header()[name] = answer.Header[name]
	}
	r.Writer.WriteHeader(answer.StatusCode)
	_, err = io.Copy(r.Writer, answer.Body)
	return err
}

func (r *Request) dialLeader(context.Context, string, string) (net.Conn, error) {
	ours, theirs := net.Pipe()
	from, _ := netip.ParseAddrPort(r.RemoteAddr) // an invalid address counts as remote
	client := &passedClient{Conn: theirs, remote: net.TCPAddrFromAddrPort(from)}
	if r.TLS != nil {
		client.state = *r.TLS
	}
	r.Node.PassOn(client)
	return ours, nil
}
