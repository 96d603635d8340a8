package config

import (
	"testing"

	"runnel/internal/units"
)

func TestLimitsFollowTheMemoryUnlessTheyAreSet(t *testing.T) {
	const miB = units.MiB
	for _, c := range []struct {
		found             int64
		variable          string
		message, incoming int64
		queues            int
	}{
		{0, "", 128 * miB, 256 * miB, 65536},
		{units.TiB, "", 128 * miB, 256 * miB, 65536},
		{64 * miB, "", 4 * miB, 8 * miB, 2048},
		{64 * miB, "RUNNEL_LIMITS_MAX_QUEUES=auto", 4 * miB, 8 * miB, 2048},
		{64 * miB, "RUNNEL_LIMITS_MAX_QUEUES=65536", 4 * miB, 8 * miB, 65536},
		{64 * miB, "RUNNEL_LIMITS_MEMORY=128MiB", 8 * miB, 16 * miB, 4096},
		{64 * miB, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=128MiB", 128 * miB, 128 * miB, 2048},
		{64 * miB, "RUNNEL_LIMITS_MAX_INCOMING_BYTES=1MiB", miB, miB, 2048},
	} {
		cfg, _, err := Load(Sources{Environ: []string{c.variable}, Memory: c.found})
		if l := cfg.Limits; err != nil || l.MaxMessageSize != c.message || l.MaxIncomingBytes != c.incoming || l.MaxQueues != c.queues {
			t.Errorf("%+v: got %+v and %v", c, l, err)
		}
	}
}
