package api

import (
	"fmt"
	"net/http"
	"strings"
)

// Errorf returns an error that the client gets with that status.
func Errorf(status int, format string, args ...any) *Error {
	kind := strings.ReplaceAll(strings.ToLower(http.StatusText(status)), " ", "_")
	return &Error{Status: status, Kind: kind, Reason: fmt.Sprintf(format, args...)}
}
