package rest

import (
	"errors"
	"net/http"
	"time"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// backupTimeout lets a backup go to a pipe that stalls, such as one over a bad link.
const backupTimeout = 5 * time.Minute

func promote(r *web.Request) error {
	q := r.Query()
	force := q.Flag("force")
	if q.Err != nil {
		return q.Err
	}
	if r.Node.Promote == nil {
		return api.Errorf(http.StatusConflict, "this node does not replicate, so it leads already")
	}
	r.ReleaseBackend() // a change of role waits for the requests that hold a backend
	if err := r.Node.Promote(r.Context(), force); err != nil {
		if _, explained := errors.AsType[*api.Error](err); !explained {
			err = api.Errorf(http.StatusConflict, "%v", err)
		}
		return err
	}
	promoted := r.Node.Backend()
	if promoted.Release != nil {
		promoted.Release()
	}
	return r.Reply(promoted.Replication)
}

func backup(r *web.Request) error {
	if r.Node.Backup == nil {
		return api.Errorf(http.StatusNotImplemented, "this node cannot make a backup")
	}
	r.Writer.Timeout = backupTimeout
	r.Writer.Header().Set("Content-Type", "application/octet-stream")
	err := r.Node.Backup(r.Context(), r.Writer)
	if err != nil && r.Writer.Started {
		// The client only sees the archive break off.
		r.Node.Logger.Error("a backup failed", "error", err)
	}
	return err
}
