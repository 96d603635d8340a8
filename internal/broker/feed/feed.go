package feed

import (
	"time"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/broker/message"
	"runnel/internal/broker/queue"
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

const (
	// StateBytes is about what a feed holds between bundles: the compression's history, and what is in flight.
	StateBytes = 16 << 10

	// A bundle ends at maxBundleBytes, and a body of that size goes by itself. Both are
	// less while the connection has little memory to write with.
	maxBundleBytes = 60 << 10
	// A bundle also ends when a filter has looked at so many offsets, to let others have a turn.
	maxBundleSpan = 16 * queue.MaxScanned
	// These bound what is in flight. Runs are of consecutive IDs, and a stream's bundle is one.
	maxBundles, maxMessages, maxRuns = 64, 8192, 256

	// A site hears of offsets that its filter has passed over once there are so many. Until
	// then they are searched again at each connection, which costs the link nothing.
	maxUntoldOffsets = 1 << 16
	maxLinger        = 24 * time.Hour
)

// feed is a consumer whose deliveries are bundles of the messages of another.
type feed struct {
	queue.FeedConsumer
	origin Origin
	waker  queue.Waker
	// writeAllows is the size of body that the connection can take in memory now, and largeBytes
	// that from which a message goes by itself.
	writeAllows *int
	largeBytes  int

	// greeting is nil once it is sent.
	greeting *Greeting
	encoder  batch.Encoder
	// told is the last progress that the site has had.
	told  Progress
	paths message.PathExtender

	linger time.Duration
	// quietUntil is when the next bundle may begin, and lingering wakes the feed then.
	quietUntil time.Time
	lingering  *time.Timer

	inFlight       []bundle
	lastID         int64
	messages, runs int64

	// These are borrowed by the last delivery.
	delivery            queue.Delivery
	entry               seglog.Entry
	headers, properties []byte
}

// bundle is the messages of one delivery.
type bundle struct {
	id    int64
	ids   ranges.Set
	count int64
}

func (f *feed) hasRoom() bool {
	return len(f.inFlight) < maxBundles && f.messages < maxMessages && f.runs < maxRuns
}

func (f *feed) Allow(credit int64) {
	if credit > 0 && f.hasRoom() {
		f.FeedConsumer.Allow(batch.MaxRecords)
	} else {
		f.FeedConsumer.Allow(0)
	}
}

func (f *feed) Next() *queue.Delivery {
	if greeting := f.greeting; greeting != nil {
		f.greeting = nil
		f.told.Next, _ = f.Progress()
		return f.deliverBody(greeting.encode(), bundle{})
	}
	if !f.hasRoom() || f.lingers() {
		return nil
	}
	f.largeBytes = min(*f.writeAllows, maxBundleBytes)
	var b bundle
	large, full := f.gather(&b)
	if large != nil {
		f.entry = *large.Entry
		f.entry.Header, f.entry.Repeat = f.properties, false
		f.delivery = *large
		f.delivery.ShowOffset = false
		_, f.told.Lag = f.Progress()
		f.told.Lag++ // so that the site hears when there is no more
		return f.deliver(b)
	}
	progress, isNews := f.progress()
	if b.count == 0 && !isNews {
		return nil
	}
	body := progress.appendTo(nil)
	if b.count > 0 {
		body = f.encoder.Pack(body)
		if f.linger > 0 && !full && progress.Lag == 0 {
			f.quietUntil = time.Now().Add(f.linger)
		}
	}
	f.told.Lag, f.told.Next = progress.Lag, progress.Next
	if len(progress.Run) > 0 {
		f.told.Run = progress.Run
	}
	return f.deliverBody(body, b)
}

func (f *feed) lingers() bool {
	if f.linger == 0 {
		return false
	}
	wait := time.Until(f.quietUntil)
	switch {
	case wait <= 0:
		return false
	case f.lingering == nil:
		f.lingering = time.AfterFunc(wait, f.waker.Wake)
	default:
		f.lingering.Reset(wait)
	}
	return true
}

// gather adds the next messages to the encoder. If the first of them is too large for that, it returns it.
func (f *feed) gather(b *bundle) (large *queue.Delivery, full bool) {
	stream := f.origin.Queue.IsStream()
	var bytes int
	for first := int64(0); bytes < f.largeBytes && b.count < batch.MaxRecords; {
		d := f.FeedConsumer.Next()
		if d == nil {
			return nil, false
		}
		paths := f.paths
		f.rewrite(d)
		record := batch.Record{Offset: d.Offset, Exchange: d.Exchange, Key: d.Key, Properties: f.properties, Body: d.Body}
		fits := !d.FromFile && batch.Fits(&record) && f.encoder.Add(&record)
		if !fits && b.count > 0 {
			d.File.Close()
			f.paths = paths
			f.Unread(d.ID)
			return nil, true
		}
		if b.count == 0 {
			first = d.ID
		}
		b.ids.Add(ranges.Range{From: d.ID, To: d.ID + 1})
		b.count++
		bytes += len(d.Key) + len(f.properties) + len(d.Body)
		switch {
		case !fits:
			return d, true
		case stream && d.ID-first > maxBundleSpan, !stream && b.ids.RunCount() >= maxRuns:
			return nil, true
		}
	}
	return nil, true
}

// rewrite sets f.properties to a message's, with its origin and with this queue at the end of its path.
func (f *feed) rewrite(d *queue.Delivery) {
	properties, _ := amqp.Properties(d.Header).Decode() // they were validated when they were published
	path := message.Path(properties.Headers)
	here := message.Hop{Name: []byte(f.origin.Runs.NameOf(d.ID)), ID: d.ID, InStream: f.origin.Queue.IsStream()}
	headers := amqp.Table(f.headers[:0])
	for name, value := range properties.Headers.All() {
		if !message.IsOfOneHop(name) {
			headers = headers.With(string(name), value)
		}
	}
	headers = message.AppendOrigin(headers, f.origin.Site, d.Time)
	properties.Headers = headers.With(message.PathHeader, amqp.String(string(f.paths.Extend(path, here))))
	f.headers, f.properties = properties.Headers, properties.Append(f.properties[:0])
}

// progress also reports whether it is worth a delivery of its own.
func (f *feed) progress() (p Progress, isNews bool) {
	p.Next, p.Lag = f.Progress()
	if p.Next > 0 {
		if run := f.origin.Runs.NameOf(p.Next - 1); run != string(f.told.Run) {
			p.Run = []byte(run)
		}
	}
	moved := p.Next - f.told.Next
	return p, p.Lag == 0 && f.told.Lag > 0 || moved > maxUntoldOffsets || moved > 0 && len(p.Run) > 0
}

var noProperties = message.NoProperties()

func (f *feed) deliverBody(body []byte, b bundle) *queue.Delivery {
	f.entry = seglog.Entry{Record: seglog.Record{Header: noProperties, Body: body}, BodyBytes: len(body)}
	f.delivery = queue.Delivery{}
	return f.deliver(b)
}

func (f *feed) deliver(b bundle) *queue.Delivery {
	f.lastID++
	b.id = f.lastID
	if b.count > 0 {
		f.Bundle(&b.ids)
	}
	f.inFlight = append(f.inFlight, b)
	f.messages, f.runs = f.messages+b.count, f.runs+int64(b.ids.RunCount())
	f.delivery.Entry, f.delivery.ID = &f.entry, b.id
	return &f.delivery
}

func (f *feed) Pause() {
	f.FeedConsumer.Pause()
	f.delivery, f.entry, f.headers, f.properties = queue.Delivery{}, seglog.Entry{}, nil, nil
}

// Settle takes only acknowledgements. What else is settled comes again to the next feed, as after a cut.
func (f *feed) Settle(ids ranges.Range, outcome queue.Outcome) {
	if outcome != queue.Acked {
		return
	}
	hadRoom, kept := f.hasRoom(), f.inFlight[:0]
	for _, b := range f.inFlight {
		if b.id < ids.From || b.id >= ids.To {
			kept = append(kept, b)
			continue
		}
		f.messages, f.runs = f.messages-b.count, f.runs-int64(b.ids.RunCount())
		f.ConfirmBundle(&b.ids, b.count)
	}
	clear(f.inFlight[len(kept):])
	f.inFlight = kept
	if !hadRoom {
		f.waker.Wake()
	}
}

func (f *feed) Close(clean bool) {
	if f.lingering != nil {
		f.lingering.Stop()
	}
	f.FeedConsumer.Close(clean)
}
