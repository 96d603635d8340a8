package web

import (
	"context"
	"net/http"
	"time"

	"runnel/internal/front/admin/convert"
)

const (
	contentTypeJSON = "application/json"
	// stopGrace is how long an answer may still take once the broker is stopping.
	stopGrace = time.Second
)

// Response gives a client time for each part of an answer, and not for the whole.
type Response struct {
	http.ResponseWriter
	control *http.ResponseController
	ctx     context.Context
	// Timeout is for each chunk.
	Timeout time.Duration
	// Started says that the status has been chosen.
	Started bool
	// finalDeadline says that the last deadline has been set.
	finalDeadline bool
}

func (w *Response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *Response) WriteHeader(status int) {
	w.renewDeadline()
	w.ResponseWriter.WriteHeader(status)
}

func (w *Response) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		w.renewDeadline()
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(written+ChunkBytes, len(data))])
		written += n
	}
	return written, err
}

func (w *Response) renewDeadline() {
	w.Started = true
	if w.finalDeadline {
		return
	}
	_ = w.control.SetWriteDeadline(time.Now().Add(w.Timeout)) // the write reports a closed socket
	// Checked afterwards, since that may have undone the deadline of a stop.
	w.finalDeadline = w.ctx.Err() != nil
	if w.finalDeadline {
		_ = w.control.SetWriteDeadline(time.Now().Add(stopGrace))
	}
}

// Reply answers 200 with JSON.
func (r *Request) Reply(body any) error { return r.ReplyWith(http.StatusOK, body) }

func (r *Request) ReplyWith(status int, body any) error {
	r.Writer.Header().Set("Content-Type", contentTypeJSON)
	r.Writer.WriteHeader(status)
	_, err := r.Writer.Write(append(convert.MustMarshal(body), '\n'))
	return err
}

// ReplyOne answers with one object, or those of its fields that ?columns names.
func (r *Request) ReplyOne(item any) error {
	return r.Reply(onlyColumns(item, r.Query().Get("columns")))
}

// ReplyDone answers a change, unless it failed.
func (r *Request) ReplyDone(err error) error { return r.ReplyPut(false, err) }

func (r *Request) ReplyPut(created bool, err error) error {
	switch {
	case err != nil:
		return err
	case created:
		r.Writer.WriteHeader(http.StatusCreated)
	default:
		r.Writer.WriteHeader(http.StatusNoContent)
	}
	return nil
}
