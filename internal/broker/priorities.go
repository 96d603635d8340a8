package broker

import (
	"fmt"
	"syscall"

	"runnel/internal/broker/queue"
	"runnel/internal/storage/seglog"
)

// openPriorityBytes of the memory for each open priority leave the broker enough to run.
const openPriorityBytes = 3 << 10

// priorityRoom returns how many more priorities may be opened beside those of the open queues.
// Only queues that were declared under higher limits can need more.
func (b *Broker) priorityRoom(queues []*Queue) int64 {
	limits := &b.shared.Config.Limits
	room := max(limits.Memory/openPriorityBytes, definitionsBudget(limits)/priorityBytes)
	for _, q := range queues {
		if q.Fault() == nil {
			room -= q.Settings().MaxPriority
		}
	}
	return room
}

// beyondMemory returns the queues that a start has no room for. Those that have files get room first.
func (b *Broker) beyondMemory(queues []*Queue) map[*Queue]bool {
	beyond := make(map[*Queue]bool)
	if b.priorityRoom(queues) >= 0 {
		return beyond
	}
	var used, unused []*Queue
	for _, q := range queues {
		if files, _ := b.shared.FS.List(b.shared.Folder.QueueDir(q.id)); len(files) > 0 {
			used = append(used, q)
		} else {
			unused = append(unused, q)
		}
	}
	room := b.priorityRoom(nil)
	for _, q := range append(used, unused...) {
		if priorities := q.Settings().MaxPriority; priorities <= room {
			room -= priorities
		} else {
			beyond[q] = true
		}
	}
	return beyond
}

// refuseForMemory is the [queue.Opener] of those queues. ENOMEM says that their files are sound.
func refuseForMemory(*queue.Env, func(seglog.Damage)) (queue.Parts, error) {
	return queue.Parts{}, fmt.Errorf("%w for its priorities: delete queues with a high x-max-priority, or raise limits.memory", syscall.ENOMEM)
}
