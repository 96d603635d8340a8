package faults

import "slices"

// The dead letters of heldUpQueue must wait while fullQueue has a message.
var (
	fullQueue   = queueSpec{name: "full", kind: classicKind, maxLength: 1, overflow: "reject-publish"}
	heldUpQueue = queueSpec{name: "held up", kind: quorumKind, deadExchange: "amq.direct", deadKey: toFullQueue.key()}
	toFullQueue = link{source: "amq.direct", destination: fullQueue.name}
)

func (r *rig) take(queue string, limit int) *taker {
	r.t.Helper()
	t, err := r.node.take(queue, byConsume, limit)
	r.must(err)
	return t
}

// settle does the same with each of a queue's next count messages.
func (r *rig) settle(queue string, count int, how outcome) {
	r.t.Helper()
	t := r.take(queue, count)
	defer t.drop()
	if len(t.got) != count {
		r.t.Fatalf("%s delivers %d messages, want %d", queue, len(t.got), count)
	}
	t.settle(how, t.got...)
}

func (r *rig) wantDrained(queue string, ids []int) []receipt {
	r.t.Helper()
	got, err := r.node.drain(queue)
	r.must(err)
	if !slices.Equal(idsIn(got), ids) {
		r.t.Fatalf("%s holds messages %v, want %v", queue, idsIn(got), ids)
	}
	return got
}

// holdUpDeadLetter returns the message that fills fullQueue, and the one that waits for its place.
func (r *rig) holdUpDeadLetter() (filling, heldUp []int) {
	r.t.Helper()
	r.must(r.node.bind(toFullQueue))
	filling, heldUp = r.publish(fullQueue.name, 1, 50), r.publish(heldUpQueue.name, 1, 50)
	r.settle(heldUpQueue.name, 1, rejected)
	r.node.tick()
	return filling, heldUp
}

// composeRanked makes messages whose priorities go 0, 1, 2, 0 and so on.
func (r *rig) composeRanked(queue string, count, bodyBytes int) []message {
	messages := r.compose(queue, count, bodyBytes)
	for i := range messages {
		messages[i].priority = uint8(i % 3)
	}
	return messages
}
