package admin

import (
	"errors"
	"net/http"
	"time"

	"runnel/internal/api"
)

// backupPatience lets a backup go to a pipe that stalls, such as one over a bad link.
const backupPatience = 5 * time.Minute

func (h *Handler) promote(r *request) error {
	q := r.query()
	force := q.flag("force")
	if q.err != nil {
		return q.err
	}
	if h.Promote == nil {
		return failure(http.StatusConflict, "this node does not replicate, so it leads already")
	}
	r.letGo() // a change of role waits for the requests that hold a backend
	if err := h.Promote(r.Context(), force); err != nil {
		if _, explained := errors.AsType[*api.Error](err); !explained {
			err = failure(http.StatusConflict, "%v", err)
		}
		return err
	}
	promoted := h.Backend()
	if promoted.Release != nil {
		promoted.Release()
	}
	return r.reply(promoted.Replication)
}

func (h *Handler) backup(r *request) error {
	if h.Backup == nil {
		return failure(http.StatusNotImplemented, "this node cannot make a backup")
	}
	r.w.patience = backupPatience
	r.w.Header().Set("Content-Type", "application/octet-stream")
	err := h.Backup(r.Context(), r.w)
	if err != nil && r.w.begun {
		// The client only sees the archive break off.
		h.Logger.Error("a backup failed", "error", err)
	}
	return err
}
