package harness

import (
	"errors"
	"fmt"
	"regexp"
	"slices"
	"testing"

	"github.com/rabbitmq/amqp091-go"
)

// ExpectEqual compares values as they print with their types.
func ExpectEqual(t *testing.T, what string, got, want any) {
	t.Helper()
	if g, w := typed(got), typed(want); g != w {
		t.Errorf("%s: got %s, want %s", what, g, w)
	}
}

// typed prints a value so that an int32 differs from an int64, at any depth.
func typed(value any) string {
	switch value := value.(type) {
	case Table:
		entries := map[string]string{}
		for key, entry := range value {
			entries[key] = typed(entry)
		}
		return fmt.Sprint(entries)
	case []any:
		var items []string
		for _, item := range value {
			items = append(items, typed(item))
		}
		return fmt.Sprint(items)
	default:
		return fmt.Sprintf("%T(%v)", value, value)
	}
}

// ExpectError checks that the broker gave a reply code, and a text that matches
// every pattern.
func ExpectError(t *testing.T, err error, code int, patterns ...string) {
	t.Helper()
	var reply *amqp091.Error
	if !errors.As(err, &reply) || reply.Code != code {
		t.Fatalf("got error %v, want reply code %d", err, code)
	}
	if !MatchesAll(reply.Reason, patterns) {
		t.Errorf("reply text %q does not match all of %q", reply.Reason, patterns)
	}
}

// MatchesAll reports whether text matches every regular expression, in any case.
func MatchesAll(text string, patterns []string) bool {
	return !slices.ContainsFunc(patterns, func(pattern string) bool {
		return !regexp.MustCompile("(?i)" + pattern).MatchString(text)
	})
}
