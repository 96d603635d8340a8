// Package etcd is a small client of the JSON gateway of etcd 3.4 and later:
// transactions and leases, with TLS and login.
//
// A request goes to the endpoint that answered last. If that fails or is slow,
// the request goes to the next one too, and the first answer counts. So any
// request may be carried out more than once, and one that returned an error may
// have been carried out, or may still be. Writes must therefore be conditional.
package etcd

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strings"
	"sync/atomic"
	"time"
)

const (
	// hedgeAfter is how long an endpoint has before the next is asked as well.
	hedgeAfter = 250 * time.Millisecond
	// connectTimeout bounds a dial or a handshake, which may outlive its request.
	connectTimeout = 5 * time.Second
	// defaultTimeout is for a context without a deadline.
	defaultTimeout = 30 * time.Second
)

// Client is safe for concurrent use. It connects on demand.
type Client struct {
	endpoints []string
	preferred atomic.Int32 // index of the endpoint that answered last
	transport *http.Transport
	login     *login // nil without a user
}

// New checks the settings and reads the files that they name.
func New(settings Settings) (*Client, error) {
	endpoints, err := settings.urls()
	if err != nil {
		return nil, err
	}
	tlsConfig, err := settings.tlsConfig()
	if err != nil {
		return nil, err
	}
	c := &Client{endpoints: endpoints, transport: &http.Transport{
		DialContext:            (&net.Dialer{Timeout: connectTimeout}).DialContext,
		TLSClientConfig:        tlsConfig,
		TLSHandshakeTimeout:    connectTimeout,
		MaxIdleConnsPerHost:    4,
		IdleConnTimeout:        time.Minute,
		MaxResponseHeaderBytes: maxHeaderBytes,
		DisableCompression:     true,
	}}
	if settings.User != "" {
		c.login = &login{user: settings.User, password: settings.Password}
	}
	return c, nil
}

// Close drops the connections that are idle.
func (c *Client) Close() { c.transport.CloseIdleConnections() }

// askAny returns the first good answer, or else what went wrong at each endpoint.
func (c *Client) askAny(ctx context.Context, r request) ([]byte, error) {
	if errors.Is(ctx.Err(), context.Canceled) {
		return nil, ctx.Err()
	}
	deadline, limited := ctx.Deadline()
	if !limited {
		deadline = time.Now().Add(defaultTimeout)
	}
	type answer struct {
		index int
		body  []byte
		err   error
	}
	count := len(c.endpoints)
	answers := make(chan answer, count)
	failures := make(endpointErrors, count)
	first := int(c.preferred.Load())
	hedge := time.NewTimer(hedgeAfter)
	defer hedge.Stop()
	done := ctx.Done()
	// Each turn follows a failure or a silence, and asks one more endpoint.
	for asked, failed := 0, 0; failed < count; {
		if asked < count {
			index := (first + asked) % count
			asked++
			hedge.Reset(hedgeAfter)
			go func() {
				// Cancelling the slower ones would close their connections, and new
				// handshakes are the last thing that a busy etcd needs.
				ctx, cancel := context.WithDeadline(context.WithoutCancel(ctx), deadline)
				defer cancel()
				body, err := c.post(ctx, c.endpoints[index], r)
				answers <- answer{index, body, err}
			}()
		}
		select {
		case <-hedge.C:
		case <-done:
			if errors.Is(ctx.Err(), context.Canceled) {
				return nil, ctx.Err()
			}
			done = nil // each endpoint is about to report the deadline
		case a := <-answers:
			if a.err == nil {
				c.preferred.Store(int32(a.index))
				return a.body, nil
			}
			if isFinal(a.err) {
				return nil, fmt.Errorf("etcd at %s: %w", c.endpoints[a.index], a.err)
			}
			failures[a.index] = fmt.Errorf("etcd at %s: %w", c.endpoints[a.index], withoutDetails(a.err))
			failed++
		}
	}
	return nil, failures
}

var errNoAnswer = errors.New("no answer in time")

// withoutDetails strips what differs between two occurrences of one fault, such as the local port.
func withoutDetails(err error) error {
	if errors.Is(err, context.DeadlineExceeded) {
		return errNoAnswer
	}
	if network, ok := errors.AsType[*net.OpError](err); ok {
		return network.Err
	}
	return err
}

// endpointErrors has an error for each endpoint.
type endpointErrors []error

func (e endpointErrors) Unwrap() []error { return e }

func (e endpointErrors) Error() string {
	var texts []string
	for _, err := range e {
		texts = append(texts, err.Error())
	}
	return strings.Join(texts, "; ")
}
