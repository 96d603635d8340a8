package faults

import (
	"slices"
	"testing"

	"runnel/internal/broker"
	"runnel/internal/config"
)

func TestACheckFindsAllOfACommitLogThatItTakesInParts(t *testing.T) {
	t.Parallel()
	r := runningRig(t, newMachine(config.SyncAlways))
	queues, held := r.declareMany(10), map[string][]int{}
	const rounds = 20
	for range rounds {
		r.publishToEach(queues, held)
	}
	r.cutAllUnsynced()
	for _, previewBytes := range []int64{1, 10 << 10} {
		report, err := broker.Check(broker.CheckOptions{Dir: dataDir, FS: r.disk, Clock: r.clock, PreviewBytes: previewBytes})
		r.must(err)
		for _, q := range report.Queues {
			if problems := slices.Concat(report.Problems, q.Problems); q.Messages != rounds || len(problems) > 0 {
				t.Errorf("in parts of %d bytes, %s has %d messages and the problems %q", previewBytes, q.Name, q.Messages, problems)
			}
		}
	}
}
