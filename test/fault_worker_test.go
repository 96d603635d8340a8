package test

import (
	"net/http"
	"slices"
	"testing"
)

func TestAWorkerOnOneConnectionDrainsAFullDisk(t *testing.T) {
	t.Parallel()
	for name, ackFirst := range map[string]bool{"publish, then ack": false, "ack, then publish": true} {
		parallel(t, name, func(t *testing.T) {
			b := startBroker(t, "RUNNEL_STORAGE_BUDGET=4MiB")
			results, jobs := b.newStream(t, nil), b.newFilledQueue(t, "jobs", 0, 0)
			jobs.publishPersistent(100, floodBodyBytes)
			// The last is stored whole, and takes the folder just past the point of the alarm.
			jobs.publishPersistent(1, 3680*kib-100*floodBodyBytes)
			b.awaitHealthStatus(http.StatusServiceUnavailable)

			worker := b.connect(t).prefetch(1)
			deliveries, err := worker.Consume(jobs.name, "", false, false, false, false, nil)
			must(t, err)
			for range jobs.published {
				job := receive(t, "a job", deliveries)
				steps := []func() error{
					func() error { return worker.Publish("", results.name, false, false, message{}) },
					func() error { return job.Ack(false) },
				}
				if ackFirst {
					slices.Reverse(steps)
				}
				must(t, steps[0]())
				must(t, steps[1]())
			}
			worker.roundTrip()
			results.expectCount(jobs.published)
			b.awaitHealthStatus(http.StatusOK)
		})
	}
}
