package admin

import (
	"context"
	"net/http"
	"time"
)

const (
	contentTypeJSON = "application/json"
	// stopGrace is how long an answer may still take once the broker is stopping.
	stopGrace = time.Second
)

// response gives a client time for each part of an answer, and not for the whole.
type response struct {
	http.ResponseWriter
	control  *http.ResponseController
	ctx      context.Context
	patience time.Duration
	// begun says that the status has been chosen.
	begun bool
	// hurried says that the last deadline has been set.
	hurried bool
}

func (w *response) Unwrap() http.ResponseWriter { return w.ResponseWriter }

func (w *response) WriteHeader(status int) {
	w.renewDeadline()
	w.ResponseWriter.WriteHeader(status)
}

func (w *response) Write(data []byte) (written int, err error) {
	for written < len(data) && err == nil {
		w.renewDeadline()
		var n int
		n, err = w.ResponseWriter.Write(data[written:min(written+writeChunkBytes, len(data))])
		written += n
	}
	return written, err
}

func (w *response) renewDeadline() {
	if w.begun = true; w.hurried {
		return
	}
	_ = w.control.SetWriteDeadline(time.Now().Add(w.patience)) // the write reports a closed socket
	// Checked afterwards, since that may have undone the deadline of a stop.
	if w.hurried = w.ctx.Err() != nil; w.hurried {
		_ = w.control.SetWriteDeadline(time.Now().Add(stopGrace))
	}
}

// reply answers 200 with JSON.
func (r *request) reply(body any) error { return r.replyWith(http.StatusOK, body) }

func (r *request) replyWith(status int, body any) error {
	r.w.Header().Set("Content-Type", contentTypeJSON)
	r.w.WriteHeader(status)
	_, err := r.w.Write(append(mustMarshal(body), '\n'))
	return err
}

// replyOne answers with one object, or those of its fields that ?columns names.
func (r *request) replyOne(item any) error {
	return r.reply(onlyColumns(item, r.query().Get("columns")))
}

// replyDone answers a change, unless it failed.
func (r *request) replyDone(err error) error { return r.replyPut(false, err) }

func (r *request) replyPut(created bool, err error) error {
	switch {
	case err != nil:
		return err
	case created:
		r.w.WriteHeader(http.StatusCreated)
	default:
		r.w.WriteHeader(http.StatusNoContent)
	}
	return nil
}
