package streams

import (
	"testing"

	"runnel/test/harness"
)

func TestAFilterThatWouldSilentlyMatchNothingIsRefused(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	for mention, filter := range map[string]any{
		"operator":       table{"level": table{"isnt": "alarm"}},
		"for a choice":   table{"level": []any{"alarm", "fault"}},
		"two values":     []any{table{"level": "alarm"}, table{"level": "fault"}},
		"do not overlap": []any{box(1, 2, 1, 2), radius(50, 50, 10)},
	} {
		b.NewStream(t, nil).ExpectConsumeRefused("", filtered(filter), mention)
	}
}
