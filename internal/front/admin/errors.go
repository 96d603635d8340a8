package admin

import (
	"errors"
	"fmt"
	"net/http"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/errs"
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

// explain gives any error a status.
func explain(err error) *api.Error {
	if explained, ok := errors.AsType[*api.Error](err); ok {
		return explained
	}
	if errors.Is(err, errs.ErrNotLeading) {
		return failure(http.StatusServiceUnavailable, "%v", err)
	}
	if refusal, ok := errors.AsType[*errs.Error](err); ok {
		return failure(statuses[refusal.Kind], "%s", refusal.Text)
	}
	return failure(http.StatusInternalServerError, "%v", err)
}
