package uplink

import (
	"fmt"
	"sync"
	"testing"

	"runnel/internal/broker/queue"
	"runnel/internal/broker/queue/classic"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/definitions"
	"runnel/test/support/memfs"
	"runnel/test/support/queuetest"
)

func TestAQuorumQueueOfFormat1KeepsItsProducerIDs(t *testing.T) {
	h := queuetest.New(t, memfs.New())
	q := &Queue{Queue: h.Open("q", classic.Open, "x-queue-type", "quorum")}
	store, _, err := definitions.Open(h.Disk, "/data")
	h.Must(err)
	h.Must(store.Put(q.epochsKey("up"), fmt.Appendf(nil, `{"queue":%d,"eras":[{"name":"A","starts":[0]},{"name":"B","starts":[7]}]}`, q.ID())))
	s := &Sources{definitions: Definitions{Locker: new(sync.Mutex), Store: store, Put: store.Put}}
	record, err := s.epochs(q, "up")
	h.Must(err)
	ids := q.producerIDs("up", record.Epochs)
	if got := fmt.Sprintln(ids.of(6), ids.of(7), ids.of(queue.IDOf(settings.HighLevel, 1))); got != "up/A up/B up/B/p5\n" {
		t.Errorf("got %s", got)
	}
}
