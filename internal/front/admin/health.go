package admin

import (
	"fmt"
	"net/http"
)

func (h *Handler) healthz(r *request) error {
	r.w.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if r.Health != nil {
		r.w.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(r.w, r.Health)
	} else {
		fmt.Fprintln(r.w, "ok")
	}
	return nil
}

func (h *Handler) healthCheck(r *request) error {
	if check := r.PathValue("check"); check != "alarms" && check != "local-alarms" {
		return notFound("no check %.40q; there are alarms and local-alarms", check)
	}
	return r.replyHealth()
}

func (h *Handler) aliveness(r *request) error {
	if _, err := r.vhost(); err != nil {
		return err
	}
	return r.replyHealth()
}

// replyHealth gives what /healthz does, in the shape of RabbitMQ's checks.
func (r *request) replyHealth() error {
	if r.Health != nil {
		return r.replyWith(http.StatusServiceUnavailable, map[string]string{"status": "failed", "reason": r.Health.Error()})
	}
	return r.reply(map[string]string{"status": "ok"})
}
