package page

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/schema"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
	"runnel/internal/front/wire"
)

// These keep a snapshot small, however much the broker holds.
const (
	overviewRows    = 5
	streamsPerPage  = 20
	bindingsPerPage = 20
	rowsPerPage     = 50
	readersInList   = 6
	readersInDetail = 200
)

// snapshot is all that the page needs to draw one view once.
type snapshot struct {
	Status  api.Status `json:"status"`
	User    string     `json:"user"`
	May     offers     `json:"may"`
	Leading bool       `json:"leading"`
	// Run names this process, and ClockMillis is its age by a clock that never steps.
	Run         string `json:"run"`
	ClockMillis int64  `json:"clock_millis"`
	// CostMillis is how long this took to make, so that the page can spare a busy box.
	CostMillis int64 `json:"cost_millis"`
	Syncs      int64 `json:"syncs"`
	SyncMicros int64 `json:"sync_micros"`

	Streams     *page[shownQueue]     `json:"streams,omitempty"`
	Queues      *page[shownQueue]     `json:"queues,omitempty"`
	Exchanges   *page[shownExchange]  `json:"exchanges,omitempty"`
	Policies    *page[shownPolicy]    `json:"policies,omitempty"`
	Connections *page[api.Connection] `json:"connections,omitempty"`
	Sessions    *page[api.Session]    `json:"sessions,omitempty"`
	Retained    *shownRetained        `json:"retained,omitempty"`
	// CreateIn has the virtual hosts in which the user may add to the list.
	CreateIn      []string `json:"create_in,omitempty"`
	ExchangeTypes []string `json:"exchange_types,omitempty"`

	// Queue or Exchange is the one that was asked for, and Missing why there is none.
	Queue    *shownQueue         `json:"queue,omitempty"`
	Exchange *shownExchange      `json:"exchange,omitempty"`
	Bindings *page[shownBinding] `json:"bindings,omitempty"`
	Missing  string              `json:"missing,omitempty"`
}

func pageSnapshot(r *web.Request) error {
	began, options := time.Now(), r.Query()
	number := options.Number("page", 1, math.MaxInt32)
	matches, err := web.NameFilter(strings.TrimSpace(options.Get("name")), false)
	if err = cmp.Or(options.Err, err); err != nil {
		return err
	}
	s := snapshot{
		Status: view.Status(r), User: r.User.Name, May: userOffers(r), Leading: r.Broker != nil,
		Run: strconv.FormatInt(r.Node.Started.UnixNano(), 36), ClockMillis: time.Since(r.Node.Started).Milliseconds(),
	}
	if s.Leading {
		syncs := r.Broker.Totals().Syncs
		s.Syncs, s.SyncMicros = syncs.Count, syncs.Sum.Microseconds()
		fillView(&s, r, options.Get("view"), listing{matches, options.Get("sort"), number, rowsPerPage})
	}
	s.CostMillis = time.Since(began).Milliseconds()
	return r.Reply(s)
}

func fillView(s *snapshot, r *web.Request, name string, l listing) {
	// To its users a stream is a queue, so a search of one list also gives the first matches of the other.
	searching, few := r.Query().Get("name") != "", listing{l.matches, l.sort, 1, overviewRows}
	switch name {
	case "queue":
		fillQueue(s, r, l)
	case "exchange":
		fillExchange(s, r, l)
	case "streams":
		streams, others := visibleQueues(r)
		l.size = streamsPerPage
		s.Streams, s.CreateIn = showQueues(r, streams, l), placesToCreate(r)
		if searching {
			s.Queues = showQueues(r, others, few)
		}
	case "queues":
		streams, others := visibleQueues(r)
		s.Queues, s.CreateIn = showQueues(r, others, l), placesToCreate(r)
		if searching {
			s.Streams = showQueues(r, streams, few)
		}
	case "exchanges":
		s.Exchanges, s.CreateIn, s.ExchangeTypes = showExchanges(r, l), placesToCreate(r), schema.ExchangeTypes()
	case "policies":
		fillPolicies(s, r, l)
	case "connections":
		s.Connections = showConnections(r, l)
	case "sessions":
		s.Sessions = showSessions(r, l)
	case "retained":
		s.Retained = showRetained(r, r.Query().Get("name"))
	default:
		streams, others := visibleQueues(r)
		s.Streams, s.Queues = showQueues(r, streams, few), showQueues(r, others, few)
		s.Connections, s.Sessions = showConnections(r, few), showSessions(r, few)
	}
}

func showConnections(r *web.Request, l listing) *page[api.Connection] {
	connections, _ := view.FindConnections(r) // with none in the path, none can be missing
	matches := func(c *wire.ConnectionInfo) bool {
		if l.matches(c.Name) || l.matches(c.User) || l.matches(c.ClientID) {
			return true
		}
		given, _ := convert.TableToJSON(c.ClientProperties)["connection_name"].(string)
		return l.matches(given)
	}
	rank := func(i int) int64 {
		switch c := &connections[i]; {
		case !matches(c):
			return unmatched
		case c.Blocked:
			return 1
		}
		return 0
	}
	return pageOf(len(connections), l, rank, func(i int) api.Connection { return view.Connection(r, &connections[i]) })
}
