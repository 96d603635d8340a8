package feed

import (
	"fmt"
	"math"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
)

// Origin is a queue, and what its messages say of where they come from.
type Origin struct {
	Queue *queue.Queue
	Runs  uplink.Runs
	Site  string
}

// Asked reports whether a consumer's arguments ask for a feed.
func Asked(arguments amqp.Table) bool {
	_, found := arguments.Lookup(Argument)
	return found
}

// Open starts a feed, which the caller must close. Of the options it takes those that
// do not come from arguments. FileBodyBytesAt must be set.
func Open(origin Origin, arguments amqp.Table, options *queue.ConsumeOptions) (queue.Consumer, error) {
	q, request := origin.Queue, requestOf(field(arguments, Argument))
	selection := args.Without(arguments, Argument)
	switch {
	case options.NoAck:
		return nil, errs.Invalid.Errorf("a consumer with %s must acknowledge", Argument)
	case len(selection) > 0 && !q.IsStream():
		return nil, errs.Invalid.Errorf("%s is not a stream, so it cannot be filtered; remove filter and keys, or pull a stream", q)
	}
	f := &feed{
		origin: origin, linger: request.Linger, waker: options.Waker, writeAllows: options.FileBodyBytesAt,
		greeting: &Greeting{Name: origin.Runs.Current(), Stream: q.IsStream()},
	}
	tag := TagPrefix + request.Name
	own := queue.ConsumeOptions{
		Tag: strings.ToValidUTF8(tag[:min(len(tag), math.MaxUint8)], ""), FileBodyBytesAt: &f.largeBytes,
		Waker: options.Waker, Peer: options.Peer, Arguments: selection,
	}
	var err error
	if q.IsStream() {
		if own.Selection, err = q.ParseSelection(selection); err != nil {
			return nil, err
		}
		if own.Start, err = f.startOf(&request); err != nil {
			return nil, err
		}
	}
	if f.FeedConsumer, err = q.Parts.Forwarder.Feed(&own); err != nil {
		return nil, err
	}
	next, _ := f.Progress()
	switch {
	case !q.IsStream():
	case own.Start.Kind != queue.AtOffset || len(request.Place) == 0:
		f.greeting.Place = placeAt(next, origin.Runs.Ends())
	case next > own.Start.Value:
		f.greeting.Notice = fmt.Sprintf("the far stream has dropped offsets %d to %d, which were not read here", own.Start.Value, next-1)
	}
	return f, nil
}

// startOf finds where a site goes on, and tells it if the stream has changed.
func (f *feed) startOf(request *Request) (queue.Position, error) {
	if len(request.Place) == 0 {
		return ParseStart(request.Start)
	}
	offset, known, whole := request.Place.resume(f.origin.Runs.Ends())
	switch {
	case !known:
		f.greeting.Notice = "the far stream is not the one that was read before, so it is read from its oldest message"
		return queue.Position{Kind: queue.AtFirst}, nil
	case !whole:
		f.greeting.Notice = fmt.Sprintf("the far stream does not reach the place that was read last, as after a restore; reading on from offset %d", offset)
	}
	return queue.Position{Kind: queue.AtOffset, Value: offset}, nil
}

// ParseStart reads [Request].Start.
func ParseStart(start string) (queue.Position, error) {
	if start == "" {
		return queue.Position{}, nil
	}
	return queue.ParsePosition("start_at", amqp.String(start))
}
