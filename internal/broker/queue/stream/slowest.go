package stream

import "container/heap"

// slowestFirst is a heap of the consumers that share a bookmark. tracker.mu guards it.
type slowestFirst []*tracking

func (h *slowestFirst) Len() int { return len(*h) }

func (h *slowestFirst) Less(i, j int) bool {
	return (*h)[i].firstUnsettled() < (*h)[j].firstUnsettled()
}

func (h *slowestFirst) Swap(i, j int) {
	all := *h
	all[i], all[j] = all[j], all[i]
	all[i].activeAt, all[j].activeAt = i, j
}

func (h *slowestFirst) Push(added any) {
	share := added.(*tracking)
	share.activeAt, *h = len(*h), append(*h, share)
}

func (h *slowestFirst) Pop() any {
	last := len(*h) - 1
	share := (*h)[last]
	(*h)[last], *h = nil, (*h)[:last]
	return share
}

// fix must follow a change of a consumer's position.
func (h *slowestFirst) fix(share *tracking) {
	if len(*h) > 1 {
		heap.Fix(h, share.activeAt)
	}
}
