package faults

import (
	"fmt"
	"strings"
	"testing"
	"testing/synctest"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/config"
)

// smallMemory has room for 12 drained priorities, 96 in use, and 256 at a start.
const smallMemory = 768 << 10

func (r *rig) offerAt(name string, priority int) error {
	properties := amqp.BasicProperties{DeliveryMode: 2, Priority: uint8(priority)}
	_, err := r.node.session.Publish(broker.NewPublication("", name, properties.Append(nil), fmt.Append(nil, priority)))
	return err
}

// priorityRig has six queues with a message in each of 51 priorities, and is stopped.
func priorityRig(t *testing.T, drained bool) (r *rig, names []string, all string) {
	r = runningRig(t, newMachine(config.SyncAlways))
	for priority := range 51 {
		all = strings.TrimSpace(fmt.Sprint(priority, " ", all))
	}
	names = strings.Fields("a b c d e f")
	for _, name := range names {
		r.declareWith(name, "x-max-priority", 100)
		for priority := range 51 {
			r.must(r.offerAt(name, priority))
		}
		if drained {
			r.wantWords(name, all)
		}
	}
	r.stop()
	r.config.Limits.Memory = smallMemory
	return r, names, all
}

func TestAllQueuesOpenWhoseEveryPriorityHasBeenUsed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, names, _ := priorityRig(t, true)
		r.boot()
		for _, how := range endings {
			for _, name := range names {
				r.must(r.offerAt(name, 7))
				r.must(r.offerAt(name, 200))
			}
			how.end(r)
			r.boot()
			for _, name := range names {
				r.wantWords(name, "200 7")
			}
			r.node.tick()
			r.node.tick()
		}
		for _, name := range names {
			r.must(r.node.purge(name))
		}
		r.stop()
		left, err := readFiles(r.disk, dataDir+"/queues")
		r.must(err)
		for path, contents := range left {
			if strings.Contains(path, "priority-") && strings.HasSuffix(path, ".seg") && len(contents) > 0 {
				t.Fatalf("a purge has left %s", path)
			}
		}
	})
}

func TestPrioritiesBeyondTheMemoryWaitForOthersToDrain(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r, waiting, all := priorityRig(t, false)
		r.boot()
		for ticks := 0; len(waiting) > 0; ticks++ {
			if ticks == 100 {
				t.Fatalf("%v never opened", waiting)
			}
			var still []string
			for _, name := range waiting {
				if _, open := r.node.count(name); open {
					r.wantWords(name, all)
				} else {
					still = append(still, name)
				}
			}
			waiting = still
			r.node.tick()
		}

		var err error
		for priority := 1; priority < 256 && err == nil; priority++ {
			err = r.offerAt("a", priority)
		}
		if !strings.Contains(fmt.Sprint(err), "96 priorities in use (limits.memory)") {
			t.Fatalf("the last publish gives %v", err)
		}
		r.takeWords("a")
		r.node.tick()
		r.node.tick()
		r.must(r.offerAt("a", 255))
		r.must(r.offerAt("a", 1))
		r.wantWords("a", "255 1")
	})
}
