package web

import (
	"context"
	"errors"
	"net/http"

	"runnel/internal/api"
	"runnel/internal/broker/errs"
)

func BadRequest(format string, args ...any) error {
	return api.Errorf(http.StatusBadRequest, format, args...)
}

func Forbidden(format string, args ...any) error {
	return api.Errorf(http.StatusForbidden, format, args...)
}

func NotFound(format string, args ...any) error {
	return api.Errorf(http.StatusNotFound, format, args...)
}

// statuses has the one for each kind of error that the broker returns.
var statuses = map[errs.Kind]int{
	errs.Invalid:     http.StatusBadRequest,
	errs.Malformed:   http.StatusBadRequest,
	errs.NotFound:    http.StatusNotFound,
	errs.Forbidden:   http.StatusForbidden,
	errs.NoEntry:     http.StatusBadRequest,
	errs.Locked:      http.StatusConflict,
	errs.Exhausted:   http.StatusServiceUnavailable,
	errs.Unavailable: http.StatusServiceUnavailable,
	errs.Internal:    http.StatusInternalServerError,
}

// Explain gives any error a status.
func Explain(err error) *api.Error {
	if explained, ok := errors.AsType[*api.Error](err); ok {
		return explained
	}
	if errors.Is(err, context.Canceled) {
		return api.Errorf(http.StatusServiceUnavailable, "the broker is stopping")
	}
	if errors.Is(err, errs.ErrNotLeading) {
		return api.Errorf(http.StatusServiceUnavailable, "%v", err)
	}
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return api.Errorf(statuses[refusal.Kind], "%s", refusal.Text)
	}
	return api.Errorf(http.StatusInternalServerError, "%v", err)
}
