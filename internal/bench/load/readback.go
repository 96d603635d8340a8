package load

import (
	"errors"
	"fmt"

	"runnel/amqp"
)

// readBack compares each publisher's stream with all that it has sent. They are
// read at once, since a broker that leaves Nagle's algorithm on stalls each for 40 ms.
func (r *round) readBack(publishers ...*publisher) {
	var tasks []func()
	for _, p := range publishers {
		c := r.newConsumer(p.queue, p.shape, inBulk)
		tasks = append(tasks, func() { c.readAll(int(p.sent)) })
	}
	r.untimed(tasks...)
}

// fillerBytes of the filler tell apart the publishers that share a stream.
const fillerBytes = 8

// readBackShared is readBack for publishers with one stream, and bodies of one frame.
func (r *round) readBackShared(publishers []*publisher) {
	checkers, total := map[string]*bodyChecker{}, uint64(0)
	for _, p := range publishers {
		filler := p.shape.filler()
		checkers[string(filler[stampBytes:][:fillerBytes])], total = &bodyChecker{filler: filler}, total+p.sent
	}
	c := r.newConsumer(publishers[0].queue, publishers[0].shape, inBulk)
	r.untimed(func() {
		c.start()
		for received := range total {
			if err := c.receiveShared(checkers); err != nil {
				r.Failf("after %d of %d messages: %w", received, total, err)
			}
		}
		c.flushAcks()
	})
}

func (c *consumer) receiveShared(checkers map[string]*bodyChecker) error {
	payload, err := c.conn.nextMethod(amqp.IDBasicDeliver)
	if err != nil {
		return err
	}
	if err := c.deliver.Decode(payload); err != nil {
		return err
	}
	if err := c.nextHeader(&amqp.ContentHeader{}); err != nil {
		return err
	}
	body, err := c.nextContent(amqp.FrameBody)
	if err != nil {
		return err
	}
	if len(body) != len(c.body.filler) {
		return fmt.Errorf("a body has %d bytes instead of %d", len(body), len(c.body.filler))
	}
	checker := checkers[string(body[stampBytes:][:fillerBytes])]
	if checker == nil {
		return errors.New("a message has a damaged body")
	}
	want := checker.number + 1
	if err := checker.check(body, 0); err != nil {
		return err
	}
	if checker.number != want {
		return fmt.Errorf("expected a publisher's message %d, got %d", want, checker.number)
	}
	return c.acknowledge()
}
