package admin

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"os"
	"time"

	"runnel/internal/broker/access"
	"runnel/internal/units"
)

const (
	// maxBodyBytes leaves room for the largest arguments with every byte escaped.
	maxBodyBytes = 128 << 10
	// bulkTimeout is for sending a body that is larger than that.
	bulkTimeout = 5 * time.Minute
	// maxBulkRequests is more than one, so that a stalled client does not hold up all others.
	maxBulkRequests = 2
	// bulkWait is how long such a request waits for its turn.
	bulkWait = 30 * time.Second
)

// request is one request, with its caller and the node that it found.
type request struct {
	*http.Request
	Backend
	w        *response
	handler  *Handler
	onSocket bool
	user     access.User
	// letGo releases the backend early.
	letGo     func()
	holdsBulk bool
}

// decode reads an ordinary JSON body. None at all is as {}.
func (r *request) decode(into any) error { return r.decodeUpTo(maxBodyBytes, into) }

func (r *request) decodeUpTo(limit int64, into any) error {
	body, err := r.readBody(limit)
	if err != nil || len(bytes.TrimSpace(body)) == 0 {
		return err
	}
	if body, err = plainText(body); err == nil {
		err = decodeJSON(body, into)
	}
	if err != nil {
		return badRequest("the request's body: %v", err)
	}
	return nil
}

// readBody lets memory grow with the bytes that have come, never with the length that is claimed.
func (r *request) readBody(limit int64) ([]byte, error) {
	tooLarge := failure(http.StatusRequestEntityTooLarge, "the request's body is larger than the limit of %s", units.FormatBytes(limit))
	if r.ContentLength > limit {
		return nil, tooLarge
	}
	if encoding := r.Header.Get("Content-Encoding"); encoding != "" && encoding != "identity" {
		return nil, failure(http.StatusUnsupportedMediaType, "Content-Encoding %.20q is not supported; send the body as it is", encoding)
	}
	var body bytes.Buffer
	err := r.readInto(&body, min(limit, maxBodyBytes)+1, readTimeout)
	if err == nil && body.Len() > maxBodyBytes && limit > maxBodyBytes {
		if err = r.acquireBulk(); err == nil {
			err = r.readInto(&body, limit+1-int64(body.Len()), bulkTimeout)
		}
	}
	if err == nil && int64(body.Len()) > limit {
		err = tooLarge
	}
	return body.Bytes(), err
}

func (r *request) readInto(body *bytes.Buffer, limit int64, timeout time.Duration) error {
	if r.ContentLength == 0 {
		return nil
	}
	_ = r.w.control.SetReadDeadline(time.Now().Add(timeout)) // the read reports a closed socket
	err := r.Context().Err()
	if err == nil {
		_, err = body.ReadFrom(io.LimitReader(r.Body, limit))
	}
	switch {
	case err == nil:
		return nil
	case r.stopping():
		return context.Canceled
	case errors.Is(err, os.ErrDeadlineExceeded):
		return failure(http.StatusRequestTimeout, "the request's body did not arrive within %v", timeout)
	}
	return badRequest("cannot read the request's body: %v", err)
}

func (r *request) stopping() bool {
	select {
	case <-r.Stopping:
		return true
	default:
		return false
	}
}

// acquireBulk waits for a turn to hold much memory.
func (r *request) acquireBulk() error {
	if r.holdsBulk {
		return nil
	}
	select {
	case r.handler.bulk <- struct{}{}:
		r.holdsBulk = true
		return nil
	case <-r.Context().Done():
		return r.Context().Err()
	case <-time.After(bulkWait):
		return failure(http.StatusServiceUnavailable, "other large requests are under way; try again")
	}
}

func (r *request) releaseBulk() {
	if r.holdsBulk {
		<-r.handler.bulk
	}
}

// newName returns a name from the path that is about to be given to something.
func (r *request) newName(what string) (string, error) {
	name := r.PathValue(what)
	return name, checkName("the "+what+"'s name", name)
}
