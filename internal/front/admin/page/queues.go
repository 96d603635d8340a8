package page

import (
	"cmp"
	"math"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/settings"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/order"
)

type shownQueue struct {
	api.Queue
	ID string `json:"id"`
	// Readers are the furthest behind of ReaderCount.
	Readers     []shownReader `json:"readers"`
	ReaderCount int           `json:"reader_count"`
	// May is given only in its own view.
	May offers `json:"may,omitzero"`
}

type shownReader struct {
	view.Reader
	ID string `json:"id"`
}

func fillQueue(s *snapshot, r *web.Request, l listing) {
	r.SetPathValue("vhost", r.Query().Get("vhost"))
	r.SetPathValue("queue", r.Query().Get("queue"))
	q, err := view.FindQueue(r)
	if err != nil {
		s.Missing = web.Explain(err).Reason
		return
	}
	info := q.Info()
	s.Queue = new(showQueue(r, &info, readersInDetail))
	s.Queue.May = queueOffers(r, &info)
	s.Bindings = showBindings(r, info.VHost, q.Bindings(), l)
}

func visibleQueues(r *web.Request) (streams, others []queue.Info) {
	all, _ := view.FindQueues(r) // with no virtual host in the path, none can be missing
	return view.SplitStreams(all)
}

func showQueues(r *web.Request, queues []queue.Info, l listing) *page[shownQueue] {
	rank := func(i int) int64 {
		q := &queues[i]
		switch {
		case !l.matches(q.Name):
			return unmatched
		case l.sort == "name":
			return 0
		case l.sort == "size":
			return q.DiskBytes
		case q.Fault != "":
			return math.MaxInt64
		case q.Type != settings.TypeStream:
			return urgency(q.Messages, q.Consumers)
		}
		var worst int64
		for _, each := range view.Readers(r, q) {
			worst = max(worst, readerUrgency(&each))
		}
		return worst
	}
	return pageOf(len(queues), l, rank, func(i int) shownQueue { return showQueue(r, &queues[i], readersInList) })
}

// urgency leaves out a backlog that comes and goes, so that healthy rows keep their places.
func urgency(backlog int64, consumers int) int64 {
	const passing = 100 // a connected consumer is often this far behind
	if consumers > 0 && backlog < passing {
		return 0
	}
	return max(backlog, 0)
}

func readerUrgency(reader *view.Reader) int64 {
	rank := urgency(reader.Lag+reader.Missed, reader.Consumers)
	if reader.Uplink != "" && reader.Uplink != view.UplinkRunning {
		return max(rank, 1)
	}
	return rank
}

func showQueue(r *web.Request, q *queue.Info, maxReaders int) shownQueue {
	readers := view.Readers(r, q)
	order.Stable(readers, func(a, b view.Reader) int {
		return cmp.Or(cmp.Compare(readerUrgency(&b), readerUrgency(&a)), strings.Compare(a.Name, b.Name))
	})
	shown := shownQueue{Queue: view.Queue(r, q), ID: idOf("vhost", q.VHost, "queue", q.Name), ReaderCount: len(readers)}
	shown.Readers = convert.Map(readers[:min(len(readers), maxReaders)], func(each *view.Reader) shownReader {
		return shownReader{*each, idOf("bookmark", each.Name)}
	})
	return shown
}
