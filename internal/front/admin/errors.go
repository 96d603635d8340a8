package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
)

// failure returns an error that the client gets with that status.
func failure(status int, format string, args ...any) *api.Error {
	kind := strings.ReplaceAll(strings.ToLower(http.StatusText(status)), " ", "_")
	return &api.Error{Status: status, Kind: kind, Reason: fmt.Sprintf(format, args...)}
}

func badRequest(format string, args ...any) error {
	return failure(http.StatusBadRequest, format, args...)
}

func forbidden(format string, args ...any) error {
	return failure(http.StatusForbidden, format, args...)
}

func notFound(format string, args ...any) error {
	return failure(http.StatusNotFound, format, args...)
}

// explain gives any error a status. The broker's refusals carry AMQP's codes.
func explain(err error) *api.Error {
	if explained, ok := errors.AsType[*api.Error](err); ok {
		return explained
	}
	if errors.Is(err, broker.ErrNotLeading) {
		return failure(http.StatusServiceUnavailable, "%v", err)
	}
	refusal, ok := errors.AsType[*amqp.Error](err)
	if !ok {
		return failure(http.StatusInternalServerError, "%v", err)
	}
	status := http.StatusBadRequest
	switch refusal.Code {
	case amqp.NotFound:
		status = http.StatusNotFound
	case amqp.AccessRefused:
		status = http.StatusForbidden
	case amqp.ResourceLocked:
		status = http.StatusConflict
	case amqp.ResourceError, amqp.ConnectionForced:
		status = http.StatusServiceUnavailable
	case amqp.InternalError:
		status = http.StatusInternalServerError
	}
	return failure(status, "%s", refusal.Text)
}
