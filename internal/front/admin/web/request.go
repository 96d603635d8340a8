package web

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/front/admin/convert"
	"runnel/internal/units"
)

const (
	// MaxBodyBytes leaves room for the largest arguments with every byte escaped.
	MaxBodyBytes = 128 << 10
	// bulkTimeout is for sending a body that is larger than that.
	bulkTimeout = 5 * time.Minute
	// maxBulkRequests is more than one, so that a stalled client does not hold up all others.
	maxBulkRequests = 2
	// There is one for each bulkRequestBytes of the memory, and a request of any kind for each requestBytes.
	bulkRequestBytes, requestBytes = 64 << 20, 16 << 20
	// smallBodyBytes is a body that costs no more than its connection does.
	smallBodyBytes = 16 << 10
	// bulkWait is how long such a request waits for its turn.
	bulkWait = 30 * time.Second
)

// Request is one request, with its caller and the node that it found.
type Request struct {
	*http.Request
	Backend
	Writer   *Response
	Node     *Node
	OnSocket bool
	User     access.User
	// ReleaseBackend releases the backend early.
	ReleaseBackend func()
	bulk           chan struct{}
	holdsBulk      bool
	// fromPage says that the login is the page's own, and not the browser's.
	fromPage bool
}

// Decode reads an ordinary JSON body. None at all is as {}.
func (r *Request) Decode(into any) error { return r.DecodeUpTo(MaxBodyBytes, into) }

func (r *Request) DecodeUpTo(limit int64, into any) error {
	body, err := r.ReadBody(limit)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if body, err = convert.PlainText(body); err == nil {
		err = convert.DecodeJSON(body, into)
	}
	if err != nil {
		return BadRequest("the request's body: %v", err)
	}
	return nil
}

// ReadBody lets memory grow with the bytes that have come, never with the length that is claimed.
func (r *Request) ReadBody(limit int64) ([]byte, error) {
	tooLarge := api.Errorf(http.StatusRequestEntityTooLarge, "the request's body is larger than the limit of %s", units.FormatBytes(limit))
	if allowed := r.Node.Config.Limits.RequestBodyBytes(); allowed < limit {
		limit = allowed
		tooLarge = api.Errorf(http.StatusRequestEntityTooLarge, "the request's body is larger than the %s that the broker's memory allows (limits.memory)", units.FormatBytes(limit))
	}
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, api.Errorf(http.StatusUnsupportedMediaType, "Content-Encoding %.20q is not supported; send the body as it is", encoding)
	}
	var body bytes.Buffer
	err := r.readInto(&body, min(limit, MaxBodyBytes)+1, readTimeout)
	if err == nil && body.Len() > MaxBodyBytes && limit > MaxBodyBytes {
		if err = r.AcquireBulk(); err == nil {
			err = r.readInto(&body, limit+1-int64(body.Len()), bulkTimeout)
		}
	}
	if err == nil && int64(body.Len()) > limit {
		err = tooLarge
	}
	return body.Bytes(), err
}

func (r *Request) readInto(body *bytes.Buffer, limit int64, timeout time.Duration) error {
	if r.ContentLength == 0 {
		return nil
	}
	_ = r.Writer.control.SetReadDeadline(time.Now().Add(timeout)) // the read reports a closed socket
	err := r.Context().Err()
	if err == nil {
		_, err = body.ReadFrom(io.LimitReader(r.Body, limit))
	}
	switch {
	case err == nil:
		return nil
	case r.IsStopping():
		return context.Canceled
	case errors.Is(err, os.ErrDeadlineExceeded):
		return api.Errorf(http.StatusRequestTimeout, "the request's body did not arrive within %v", timeout)
	}
	return BadRequest("cannot read the request's body: %v", err)
}

func (r *Request) hasSmallBody() bool {
	return 0 <= r.ContentLength && r.ContentLength <= smallBodyBytes
}

// IsStopping reports whether the broker is, which also ends the request's context.
func (r *Request) IsStopping() bool {
	select {
	case <-r.Stopping:
		return true
	default:
		return false
	}
}

// AcquireBulk waits for a turn to hold much memory.
func (r *Request) AcquireBulk() error {
	if r.holdsBulk {
		return nil
	}
	err := r.awaitTurn(r.bulk, "other large requests are under way; try again")
	r.holdsBulk = err == nil
	return err
}

func (r *Request) awaitTurn(turns chan struct{}, refusal string) error {
	select {
	case turns <- struct{}{}:
		return nil
	case <-r.Context().Done():
		return r.Context().Err()
	case <-time.After(bulkWait):
		return api.Errorf(http.StatusServiceUnavailable, "%s", refusal)
	}
}

func (r *Request) releaseBulk() {
	if r.holdsBulk {
		<-r.bulk
	}
}
