package pull

import (
	"errors"
	"fmt"
	"slices"
	"sync"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/uplink"
)

const (
	// maxReceivedBytes is how much may be read from the far side and not yet stored.
	// Beyond it the socket is not read, which holds back any broker.
	maxReceivedBytes = 384 << 10
	// A body of largeBodyBytes or more takes its memory from what all pulls share.
	largeBodyBytes = 128 << 10
	// arrivalBytes is about what an arrival takes besides its own bytes, until it is stored.
	arrivalBytes = 400
	// A capped link may catch up on so much time.
	paceStep = 100 * time.Millisecond
)

var errReceiverStopped = errors.New("the link has stopped")

// signal is a waker for one goroutine.
type signal chan struct{}

func (s signal) Wake() {
	select {
	case s <- struct{}{}:
	default:
	}
}

// arrival is a method or a whole delivery. It owns its bytes.
type arrival struct {
	channel uint16
	// method is nil in a delivery.
	method amqp.Method

	tag                  uint64
	exchange, routingKey string
	properties           amqp.Properties
	body                 []byte
	// omittedBytes is the size of a body that was too large to keep.
	omittedBytes int64
}

func (a *arrival) bytes() int { return arrivalBytes + len(a.properties) + len(a.body) }

// receiver reads a connection's frames on a goroutine of its own, so that the next
// messages arrive during the sync of the last.
type receiver struct {
	next         func() (amqp.Frame, error)
	maxBodyBytes int64
	// bytesPerSecond is 0 for no cap.
	bytesPerSecond int64
	intake         *uplink.Intake
	// ready is for the taker, and room for the goroutine.
	ready, room signal
	stopped     chan struct{}
	// nextReadAt is when the cap will have allowed all that is read.
	nextReadAt time.Time

	mu      sync.Mutex
	waiting []*arrival
	// heldBytes counts what waits, and takenBytes of it is with the taker.
	heldBytes, takenBytes int
	err                   error
}

// startReceiver starts a goroutine, which ends with the connection. Once stopped is closed, it discards what comes.
func startReceiver(next func() (amqp.Frame, error), b *broker.Broker, maxBodyBytes, bytesPerSecond int64) *receiver {
	r := &receiver{
		next: next, maxBodyBytes: maxBodyBytes, bytesPerSecond: bytesPerSecond,
		ready: make(signal, 1), room: make(signal, 1), stopped: make(chan struct{}),
	}
	r.intake = b.NewIntake(r.room)
	go r.run()
	return r
}

func (r *receiver) run() {
	err := r.read()
	r.intake.Release()
	r.mu.Lock()
	r.err = err
	r.mu.Unlock()
	r.ready.Wake()
	// The answer to a goodbye comes after all that was on its way.
	for err = nil; err == nil; {
		_, err = r.next()
	}
}

func (r *receiver) read() error {
	for {
		frame, err := r.frame()
		if err != nil {
			return err
		}
		if frame.Type != amqp.FrameMethod {
			return fmt.Errorf("the far side sent a frame of type %d outside any message", frame.Type)
		}
		a := &arrival{channel: frame.Channel}
		if frame.MethodID() == amqp.IDBasicDeliver {
			err = r.readDelivery(a, frame.Payload)
		} else {
			err = a.decodeMethod(frame.Payload)
		}
		if err != nil {
			return err
		}
		limit := maxReceivedBytes
		if len(a.body) >= largeBodyBytes {
			limit = 0
		}
		r.put(a)
		if err := r.await(func() bool { return r.holdsAtMost(limit) }); err != nil {
			return err
		}
		r.intake.Release()
	}
}

func (a *arrival) decodeMethod(payload []byte) (err error) {
	if a.method, err = amqp.DecodeMethod(slices.Clone(payload)); err != nil {
		return fmt.Errorf("the far side sent a malformed method: %w", err)
	}
	return nil
}

// frame returns the next, no sooner than the cap allows.
func (r *receiver) frame() (amqp.Frame, error) {
	if wait := time.Until(r.nextReadAt); r.bytesPerSecond > 0 && wait > 0 {
		select {
		case <-time.After(wait):
		case <-r.stopped:
		}
	}
	frame, err := r.next()
	if r.bytesPerSecond > 0 {
		if earliest := time.Now().Add(-paceStep); r.nextReadAt.Before(earliest) {
			r.nextReadAt = earliest
		}
		r.nextReadAt = r.nextReadAt.Add(time.Duration(len(frame.Payload)+amqp.FrameOverhead) * time.Second / time.Duration(r.bytesPerSecond))
	}
	return frame, err
}

// content returns the next frame of a delivery. Methods of other channels may come between them.
func (r *receiver) content(channel uint16, want amqp.FrameType) ([]byte, error) {
	for {
		frame, err := r.frame()
		switch {
		case err != nil:
			return nil, err
		case frame.Channel == channel && frame.Type == want:
			return frame.Payload, nil
		case frame.Channel == channel || frame.Type != amqp.FrameMethod || !r.holdsAtMost(2*maxReceivedBytes):
			return nil, errors.New("the far side broke off a message")
		}
		other := &arrival{channel: frame.Channel}
		if err := other.decodeMethod(frame.Payload); err != nil {
			return nil, err
		}
		r.put(other)
	}
}

func (r *receiver) readDelivery(a *arrival, payload []byte) error {
	var deliver amqp.BasicDeliver
	if err := deliver.Decode(payload); err != nil {
		return fmt.Errorf("the far side sent a malformed delivery: %w", err)
	}
	a.tag, a.exchange, a.routingKey = deliver.DeliveryTag, string(deliver.Exchange), string(deliver.RoutingKey)
	payload, err := r.content(a.channel, amqp.FrameHeader)
	if err != nil {
		return err
	}
	var header amqp.ContentHeader
	if err := header.Decode(payload); err != nil {
		return fmt.Errorf("the far side sent a malformed delivery: %w", err)
	}
	a.properties = slices.Clone(header.Properties)
	size := int64(header.BodySize)
	switch {
	case size > r.maxBodyBytes:
		a.omittedBytes = size
	case size >= largeBodyBytes:
		if err := r.await(func() bool { return r.intake.Take(size) }); err != nil {
			return err
		}
		fallthrough
	default:
		a.body = make([]byte, 0, size)
	}
	for left := size; left > 0; left -= int64(len(payload)) {
		if payload, err = r.content(a.channel, amqp.FrameBody); err != nil {
			return err
		}
		if int64(len(payload)) > left {
			return errors.New("the far side sent a body that is longer than it said")
		}
		if a.omittedBytes == 0 {
			a.body = append(a.body, payload...)
		}
	}
	return nil
}

func (r *receiver) await(done func() bool) error {
	for !done() {
		select {
		case <-r.room:
		case <-r.stopped:
			return errReceiverStopped
		}
	}
	return nil
}

func (r *receiver) holdsAtMost(bytes int) bool {
	r.mu.Lock()
	defer r.mu.Unlock()
	return r.heldBytes <= bytes
}

func (r *receiver) put(a *arrival) {
	r.mu.Lock()
	r.waiting, r.heldBytes = append(r.waiting, a), r.heldBytes+a.bytes()
	r.mu.Unlock()
	r.ready.Wake()
}

// take returns the next arrival, or nil if there is none now. After the last, it returns why the connection has ended.
func (r *receiver) take() (*arrival, error) {
	r.mu.Lock()
	defer r.mu.Unlock()
	if len(r.waiting) == 0 {
		r.waiting = nil
		return nil, r.err
	}
	a := r.waiting[0]
	r.waiting[0], r.waiting = nil, r.waiting[1:]
	r.takenBytes += a.bytes()
	return a, nil
}

// free says that the taker is done with all that it has taken.
func (r *receiver) free() {
	r.mu.Lock()
	r.heldBytes, r.takenBytes = r.heldBytes-r.takenBytes, 0
	r.mu.Unlock()
	r.room.Wake()
}
