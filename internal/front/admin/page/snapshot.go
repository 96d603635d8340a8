package page

import (
	"cmp"
	"math"
	"net/url"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/front/wire"
	"runnel/internal/order"
)

// These keep a snapshot small, however much the broker holds.
const (
	overviewRows    = 5
	streamsPerPage  = 20
	rowsPerPage     = 50
	readersInList   = 6
	readersInDetail = 200
)

// snapshot is all that the page needs to draw one view once.
type snapshot struct {
	Status  api.Status `json:"status"`
	User    string     `json:"user"`
	Leading bool       `json:"leading"`
	// Run names this process, and ClockMillis is its age by a clock that never steps.
	Run         string `json:"run"`
	ClockMillis int64  `json:"clock_millis"`
	// CostMillis is how long this took to make, so that the page can spare a busy box.
	CostMillis int64 `json:"cost_millis"`
	Syncs      int64 `json:"syncs"`
	SyncMicros int64 `json:"sync_micros"`

	Streams     *api.Page[shownQueue]     `json:"streams,omitempty"`
	Queues      *api.Page[shownQueue]     `json:"queues,omitempty"`
	Connections *api.Page[api.Connection] `json:"connections,omitempty"`
	Sessions    *api.Page[api.Session]    `json:"sessions,omitempty"`
	Retained    *shownRetained            `json:"retained,omitempty"`
	// Queue is the one that was asked for, and Missing why there is none.
	Queue   *shownQueue `json:"queue,omitempty"`
	Missing string      `json:"missing,omitempty"`
}

type shownQueue struct {
	api.Queue
	// ID is the query that names it. Unlike a name in JSON, it keeps bytes that are not UTF-8.
	ID string `json:"id"`
	// Readers are the furthest behind of ReaderCount.
	Readers     []view.Reader `json:"readers"`
	ReaderCount int           `json:"reader_count"`
}

// listing says which part of a list is wanted.
type listing struct {
	matches    func(name string) bool
	sort       string
	page, size int
}

func pageSnapshot(r *web.Request) error {
	began, options := time.Now(), r.Query()
	page := options.Number("page", 1, math.MaxInt32)
	matches, err := web.NameFilter(options.Get("name"), false)
	if err = cmp.Or(options.Err, err); err != nil {
		return err
	}
	s := snapshot{
		Status: view.Status(r), User: r.User.Name, Leading: r.Broker != nil,
		Run: strconv.FormatInt(r.Node.Started.UnixNano(), 36), ClockMillis: time.Since(r.Node.Started).Milliseconds(),
	}
	if s.Leading {
		syncs := r.Broker.Totals().Syncs
		s.Syncs, s.SyncMicros = syncs.Count, syncs.Sum.Microseconds()
		fillView(&s, r, options.Get("view"), listing{matches, options.Get("sort"), page, rowsPerPage})
	}
	s.CostMillis = time.Since(began).Milliseconds()
	return r.Reply(s)
}

func fillView(s *snapshot, r *web.Request, name string, l listing) {
	visible := func() (streams, others []queue.Info) {
		all, _ := view.FindQueues(r) // with no virtual host in the path, none can be missing
		return view.SplitStreams(all)
	}
	switch name {
	case "queue":
		takeQueueFromQuery(r)
		if q, err := view.FindQueue(r); err != nil {
			s.Missing = web.Explain(err).Reason
		} else {
			s.Queue = new(showQueue(r, new(q.Info()), readersInDetail))
		}
	case "streams":
		streams, _ := visible()
		l.size = streamsPerPage
		s.Streams = showQueues(r, streams, l)
	case "queues":
		_, others := visible()
		s.Queues = showQueues(r, others, l)
	case "connections":
		s.Connections = showConnections(r, l)
	case "sessions":
		s.Sessions = showSessions(r, l)
	case "retained":
		s.Retained = showRetained(r, r.Query().Get("name"))
	default:
		streams, others := visible()
		l.size = overviewRows
		s.Sessions = showSessions(r, l)
		s.Streams, s.Queues, s.Connections = showQueues(r, streams, l), showQueues(r, others, l), showConnections(r, l)
	}
}

func showQueues(r *web.Request, queues []queue.Info, l listing) *api.Page[shownQueue] {
	rank := func(q *queue.Info) int64 {
		switch {
		case l.sort == "name":
			return 0
		case l.sort == "size":
			return q.DiskBytes
		case q.Fault != "":
			return math.MaxInt64
		case q.Type != queue.TypeStream:
			return urgency(q.Messages, q.Consumers)
		}
		var worst int64
		for _, each := range view.Readers(r, q) {
			worst = max(worst, urgency(each.Lag, each.Consumers))
		}
		return worst
	}
	return pageOf(queues, l, func(q *queue.Info) bool { return l.matches(q.Name) }, rank,
		func(q *queue.Info) shownQueue { return showQueue(r, q, readersInList) })
}

// urgency ranks a backlog coarsely, so that rows do not change places with every message.
func urgency(backlog int64, consumers int) int64 {
	const passing = 100 // a connected consumer is often this far behind
	if backlog <= 0 || consumers > 0 && backlog < passing {
		return 0
	}
	return 1 + int64(math.Log10(float64(backlog)))
}

func showQueue(r *web.Request, q *queue.Info, maxReaders int) shownQueue {
	readers := view.Readers(r, q)
	order.Stable(readers, func(a, b view.Reader) int {
		return cmp.Or(cmp.Compare(urgency(b.Lag, b.Consumers), urgency(a.Lag, a.Consumers)), strings.Compare(a.Name, b.Name))
	})
	return shownQueue{
		Queue: view.Queue(r, q), ID: "vhost=" + url.QueryEscape(q.VHost) + "&queue=" + url.QueryEscape(q.Name),
		Readers: append([]view.Reader{}, readers[:min(len(readers), maxReaders)]...), ReaderCount: len(readers),
	}
}

func showConnections(r *web.Request, l listing) *api.Page[api.Connection] {
	connections, _ := view.FindConnections(r) // with none in the path, none can be missing
	matches := func(c *wire.ConnectionInfo) bool {
		if l.matches(c.Name) || l.matches(c.User) || l.matches(c.ClientID) {
			return true
		}
		given, _ := convert.TableToJSON(c.ClientProperties)["connection_name"].(string)
		return l.matches(given)
	}
	rank := func(c *wire.ConnectionInfo) int64 {
		if c.Blocked {
			return 1
		}
		return 0
	}
	return pageOf(connections, l, matches, rank, func(c *wire.ConnectionInfo) api.Connection { return view.Connection(r, c) })
}

// pageOf describes one page of the items that match, highest rank first and otherwise
// in their order. A page past the end is the last, since lists shrink while they are watched.
func pageOf[T, Shown any](items []T, l listing, matches func(*T) bool, rank func(*T) int64, show func(*T) Shown) *api.Page[Shown] {
	type ranked struct {
		index int
		rank  int64
	}
	found := make([]ranked, 0, len(items))
	for i := range items {
		if matches(&items[i]) {
			found = append(found, ranked{i, rank(&items[i])})
		}
	}
	order.Sort(found, func(a, b ranked) int { return cmp.Or(cmp.Compare(b.rank, a.rank), cmp.Compare(a.index, b.index)) })
	page := &api.Page[Shown]{PageSize: l.size, PageCount: (len(found) + l.size - 1) / l.size, FilteredCount: len(found), TotalCount: len(items)}
	page.Page = max(min(l.page, page.PageCount), 1)
	page.Items = convert.Map(found[(page.Page-1)*l.size:min(page.Page*l.size, len(found))], func(f *ranked) Shown { return show(&items[f.index]) })
	page.ItemCount = len(page.Items)
	return page
}
