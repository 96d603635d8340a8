package api

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net"
	"net/http"
	"net/url"
	"syscall"
)

// maxErrorBytes bounds how much of a refusal is read.
const maxErrorBytes = 1 << 20

// Client talks to a broker on this machine through its Unix socket. An error is
// an *Error if the broker refused, and an *UnreachableError if there was none to ask.
type Client struct {
	http http.Client
}

// UnreachableError says that the socket could not be connected to.
type UnreachableError struct {
	Socket string
	Err    error
}

func (e *UnreachableError) Error() string {
	switch {
	case errors.Is(e.Err, fs.ErrNotExist), errors.Is(e.Err, syscall.ECONNREFUSED):
		return fmt.Sprintf("no broker is listening on %s", e.Socket)
	case errors.Is(e.Err, fs.ErrPermission):
		return fmt.Sprintf("permission denied on %s; run this as root or as the broker's user", e.Socket)
	}
	return fmt.Sprintf("cannot connect to %s: %v", e.Socket, e.Err)
}

func (e *UnreachableError) Unwrap() error { return e.Err }

// NewClient returns a client for the socket at a path. It connects for each request.
func NewClient(socket string) *Client {
	dial := func(ctx context.Context, _, _ string) (conn net.Conn, err error) {
		err = WithSocketAddress(socket, func(address string) error {
			conn, err = new(net.Dialer).DialContext(ctx, "unix", address)
			return err
		})
		if err != nil {
			return nil, &UnreachableError{Socket: socket, Err: err}
		}
		return conn, nil
	}
	return &Client{http: http.Client{Transport: &http.Transport{DialContext: dial, DisableKeepAlives: true}}}
}

// Get decodes the answer to a GET of path, which may have a query.
func (c *Client) Get(ctx context.Context, path string, result any) error {
	return c.Do(ctx, http.MethodGet, path, nil, result)
}

// Do sends body as JSON and decodes the answer into result. Either may be nil.
func (c *Client) Do(ctx context.Context, method, path string, body, result any) error {
	var encoded []byte
	if body != nil {
		var err error
		if encoded, err = json.Marshal(body); err != nil {
			return err
		}
	}
	response, err := c.Send(ctx, method, path, bytes.NewReader(encoded))
	if err != nil {
		return err
	}
	defer response.Body.Close()
	if result == nil {
		return nil
	}
	if err := json.NewDecoder(response.Body).Decode(result); err != nil {
		return fmt.Errorf("cannot read the broker's answer: %w", err)
	}
	return nil
}

// Send sends body as it is, and returns a successful response for the caller to
// read and close. If the broker fails part of the way, reading fails too.
func (c *Client) Send(ctx context.Context, method, path string, body io.Reader) (*http.Response, error) {
	request, err := http.NewRequestWithContext(ctx, method, "http://localhost"+path, body)
	if err != nil {
		return nil, err
	}
	request.Header.Set("Content-Type", "application/json")
	response, err := c.http.Do(request)
	if failure, ok := errors.AsType[*url.Error](err); ok {
		return nil, failure.Err // the URL is made up, and would only mislead
	}
	if err != nil || response.StatusCode < http.StatusBadRequest {
		return response, err
	}
	defer response.Body.Close()
	refusal := &Error{Status: response.StatusCode}
	if json.NewDecoder(io.LimitReader(response.Body, maxErrorBytes)).Decode(refusal) != nil || refusal.Reason == "" {
		refusal.Reason = "the broker answered " + response.Status
	}
	return nil, refusal
}
