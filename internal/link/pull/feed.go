package pull

import (
	"bytes"
	"errors"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/broker/feed"
	"runnel/internal/broker/message"
	"runnel/internal/link/inbox"
)

// feedPrefetch counts batches. A large message counts as one.
const feedPrefetch = 32

var errNoHop = errors.New("the far side sent a message that does not name its queue")

// feedReader reads the deliveries of a runnel, as package feed describes them.
type feedReader struct {
	*subscription
	greeted bool
	decoder batch.Decoder
	// progressRun and messageRun are the runs that were last named by each.
	progressRun, messageRun string
}

func (f *feedReader) request() (prefetch uint16, arguments amqp.Table) {
	entry := f.Entry
	request := feed.Request{Name: f.Broker.Site() + "/" + entry.Name, Place: f.position.Runs, Start: entry.StartAt, Linger: entry.Linger}
	if last := f.position.Last; last != nil && last.Offset >= 0 {
		request.Start = strconv.FormatInt(last.Offset+1, 10)
	} else if last != nil {
		request.Start = "first"
	}
	return feedPrefetch, slices.Clone(entry.Filter).With(feed.Argument, request.Value())
}

func (f *feedReader) accept(a *arrival) error {
	switch {
	case !bytes.Equal(a.properties, message.NoProperties()):
		err := f.addMessage(inbox.Message{Exchange: a.exchange, RoutingKey: a.routingKey, Properties: a.properties, Body: a.body, OmittedBytes: a.omittedBytes})
		f.farLag.Store(max(f.farLag.Load()-1, 0))
		f.endDelivery(step{tag: a.tag})
		return err
	case !f.greeted:
		return f.greet(a)
	}
	progress, packed, err := feed.ParseBundle(a.body)
	if err == nil && len(packed) > 0 {
		err = f.unpack(packed)
	}
	if err != nil {
		return err
	}
	if len(progress.Run) > 0 {
		f.progressRun = string(progress.Run)
	}
	f.farLag.Store(progress.Lag)
	f.endDelivery(step{tag: a.tag, mark: feed.Mark{Run: f.progressRun, Next: progress.Next}})
	return nil
}

func (f *feedReader) greet(a *arrival) error {
	greeting, err := feed.ParseGreeting(a.body)
	if err != nil {
		return err
	}
	f.greeted, f.hasRuns = true, greeting.Stream
	f.inbox.SetPeer(greeting.Name)
	if greeting.Notice != "" {
		f.Logger.Warn("the far stream has changed", "how", greeting.Notice)
	}
	for _, mark := range greeting.Place {
		f.position.Runs.Raise(mark.Run, mark.Next)
	}
	if len(greeting.Place) > 0 {
		f.moved = true
		f.savePosition() // a start at "next" would be another one after a power cut
	}
	f.endDelivery(step{tag: a.tag})
	return nil
}

// unpack copies the messages, which may have to wait for long.
func (f *feedReader) unpack(packed []byte) error {
	defer f.decoder.Release()
	if err := f.decoder.Unpack(packed); err != nil {
		return err
	}
	for {
		r, err := f.decoder.Next()
		if r == nil || err != nil {
			return err
		}
		both := append(append(make([]byte, 0, len(r.Properties)+len(r.Body)), r.Properties...), r.Body...)
		properties, body := both[:len(r.Properties):len(r.Properties)], both[len(r.Properties):]
		if err := f.addMessage(inbox.Message{Exchange: string(r.Exchange), RoutingKey: string(r.Key), Properties: properties, Body: body}); err != nil {
			return err
		}
	}
}

// addMessage numbers a stream's message by its run and offset.
func (f *feedReader) addMessage(m inbox.Message) error {
	if !f.greeted || m.Properties.Validate() != nil {
		return errNoHop
	}
	_, here, hops := message.Ends(message.Path(m.Properties.Headers()))
	if hops == 0 {
		return errNoHop
	}
	if f.hasRuns {
		if f.messageRun != string(here.Name) {
			f.messageRun = string(here.Name)
		}
		m.FromStream, m.Producer, m.Sequence, m.Offset = true, f.messageRun, here.ID, here.ID
	}
	f.add(m)
	return nil
}

// A feed tells all that there is to know by itself.
func (f *feedReader) tick() error                  { return nil }
func (f *feedReader) answered(*arrival) error      { return nil }
func (f *feedReader) mayAskAgain(*queueError) bool { return false }
