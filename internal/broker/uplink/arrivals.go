package uplink

import (
	"errors"
	"io"
	"slices"
	"sync"

	"runnel/amqp"
	"runnel/internal/broker/message"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// maxArrivalRanges bounds each of the two generations, to about 1 MiB at worst.
	maxArrivalRanges = 4096
	// After a start, arrivals are read back from so much of the end of the stream.
	maxRecalledMessages = 100_000
	maxRecalledBytes    = 16 << 20
)

// arrivals remembers which messages uplinks have brought to a stream, and from
// where. In a mesh a message comes by several ways, none of which it has passed.
//
// The first way to bring a message owns it, and only other ways' copies are
// dropped. So the owner can send it again if it was not stored after all, and
// nothing here need last through a crash. Forgetting costs a second copy.
type arrivals struct {
	mu sync.Mutex
	// When young is full it replaces old. It is nil until the stream has been read back.
	young, old  map[arrivalSource][]arrivalWay
	youngRanges int
}

// arrivalSource is the queue where messages began their paths.
type arrivalSource struct {
	name [message.HopNameLength]byte
	// diedIn tells dead letters from the messages that they were.
	diedIn string
}

// arrivalWay is the queue that messages came from last, and their IDs at their source.
type arrivalWay struct {
	name [message.HopNameLength]byte
	ids  ranges.Set
}

// cameAnotherWay notes a message's arrival, unless another way owns it.
func (a *arrivals) cameAnotherWay(q *Queue, headers amqp.Table) bool {
	a.mu.Lock()
	defer a.mu.Unlock()
	if a.young == nil {
		a.young = make(map[arrivalSource][]arrivalWay)
		q.Env.ReportFailure("read messages", a.recall(q.Parts.Logs[0]))
	}
	return !a.claim(headers)
}

func (a *arrivals) recall(log *seglog.Log) error {
	stats := log.Stats()
	if stats.Records == 0 {
		return nil
	}
	from, err := log.Last(min(maxRecalledMessages, maxRecalledBytes/(stats.Bytes/stats.Records+1)+1))
	if err != nil {
		return err
	}
	reader := log.NewReader(from, nil)
	defer reader.Close()
	for reader.Offset() < stats.Next {
		switch entry, err := reader.Next(); {
		case errors.Is(err, io.EOF):
			return nil
		case err != nil:
			return err
		case entry != nil:
			a.claim(message.Headers(entry.Header))
		}
	}
	return nil
}

// claim reports false if another way owns the message.
func (a *arrivals) claim(headers amqp.Table) bool {
	first, last, count := message.Ends(message.Path(headers))
	if count == 0 {
		return true
	}
	source, way := arrivalSource{name: [message.HopNameLength]byte(first.Name)}, [message.HopNameLength]byte(last.Name)
	if diedIn := message.LastDeathQueue(headers); len(diedIn) > 0 {
		source.diedIn = string(diedIn[:min(len(diedIn), 255)])
	}
	owns := func(w arrivalWay) bool { return w.name != way && w.ids.Has(first.ID) }
	if slices.ContainsFunc(a.young[source], owns) || slices.ContainsFunc(a.old[source], owns) {
		return false
	}
	if a.youngRanges >= maxArrivalRanges {
		a.young, a.old, a.youngRanges = make(map[arrivalSource][]arrivalWay), a.young, 0
	}
	ways := a.young[source]
	at := slices.IndexFunc(ways, func(w arrivalWay) bool { return w.name == way })
	if at < 0 {
		at, ways = len(ways), append(ways, arrivalWay{name: way})
		a.young[source] = ways
	}
	ids := &ways[at].ids
	before := ids.RunCount()
	ids.Add(ranges.Range{From: first.ID - first.Skipped, To: first.ID + 1})
	a.youngRanges += ids.RunCount() - before
	return true
}
