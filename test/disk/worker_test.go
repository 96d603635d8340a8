package disk

import (
	"net/http"
	"slices"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestAWorkerOnOneConnectionDrainsAFullDisk(t *testing.T) {
	t.Parallel()
	for name, ackFirst := range map[string]bool{"publish, then ack": false, "ack, then publish": true} {
		harness.Parallel(t, name, func(t *testing.T) {
			b := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=4MiB")
			results, jobs := b.NewStream(t, nil), newFilledQueue(t, b, "jobs", 0, 0)
			publishPersistent(jobs, 100, floodBodyBytes)
			// The last is stored whole, and takes the folder just past the point of the alarm.
			publishPersistent(jobs, 1, 3680*harness.KiB-100*floodBodyBytes)
			awaitHealthStatus(b, http.StatusServiceUnavailable)

			worker := b.Connect(t).Prefetch(1)
			deliveries, err := worker.Consume(jobs.Name, "", false, false, false, false, nil)
			must(t, err)
			for range jobs.Published {
				job := testenv.Receive(t, "a job", deliveries)
				steps := []func() error{
					func() error { return worker.Publish("", results.Name, false, false, message{}) },
					func() error { return job.Ack(false) },
				}
				if ackFirst {
					slices.Reverse(steps)
				}
				must(t, steps[0]())
				must(t, steps[1]())
			}
			worker.RoundTrip()
			results.ExpectCount(jobs.Published)
			awaitHealthStatus(b, http.StatusOK)
		})
	}
}
