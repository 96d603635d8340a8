package mqttstore

import (
	"cmp"
	"encoding/binary"

	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/mqtt/packet"
	"runnel/internal/order"
)

// freeReceipts is how many a session may have however short memory is.
const freeReceipts = 32

// The states of a receipt that are not its message's number.
const (
	// unnumbered has a resend taken for a new message: a log may have passed its number without storing it.
	unnumbered = 0
	// complete says that the message is stored wherever it goes.
	complete = 1
	// firstNumber is the lowest that a message gets.
	firstNumber = 2
)

// receipt is a QoS 2 message from the client, from its PUBLISH until its PUBREL.
type receipt struct {
	number int64
	// visit is the connection that has last taken the message in.
	visit uint32
	// refused says that some log has not taken it.
	refused bool
}

func (s *session) doubtfulReceipts() (ids []uint16) {
	for id, r := range s.receipts {
		if r.number >= firstNumber {
			ids = append(ids, id)
		}
	}
	order.Sort(ids, func(a, b uint16) int { return cmp.Compare(s.receipts[a].number, s.receipts[b].number) })
	return ids
}

func (s *session) putReceipt(id uint16, r receipt) {
	if s.receipts == nil {
		s.receipts = make(map[uint16]receipt)
	}
	s.receipts[id] = r
	s.log(journal.OpReceipt, int64(id), r.number)
}

// ProducerID is that under which the logs know the numbers of [Client.Receive].
func (c *Client) ProducerID() []byte {
	return binary.LittleEndian.AppendUint64([]byte("\x00mqtt"), c.Serial())
}

// Receive notes a QoS 2 message, of which the client may have so many unreleased. A repeat only needs its
// PUBREC. If the number is not 0, the message must be published with it, and only after [Client.Commit].
func (c *Client) Receive(id uint16, dup bool, most int) (number int64, repeat bool, err error) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	r, known := s.receipts[id]
	switch {
	case known && (r.number == complete || r.visit == c.visit):
		return 0, true, nil
	case known && r.refused && !dup:
		r.number = unnumbered // the client has given the old message up
	case known:
	case len(s.receipts) >= most:
		return 0, false, packet.ReceiveMaximumExceeded.Errorf("the client has more than %d QoS 2 messages that it has not released", most)
	case len(s.receipts) >= freeReceipts:
		if err := s.take(c.store.env.Shares, receiptBytes, "take a QoS 2 message"); err != nil {
			return 0, false, err
		}
	}
	if s.stored && r.number == unnumbered {
		r.number = c.store.journal.NextNumber()
	}
	c.passDoubtful(r.number)
	s.putReceipt(id, receipt{number: r.number, visit: c.visit})
	return r.number, false, nil
}

// passDoubtful is for a number that is about to be stored. A log knows only the highest, so lower ones
// that the client has not sent again, as it should have, can no longer tell a repeat from a loss.
func (c *Client) passDoubtful(number int64) {
	s := c.session
	for ; len(c.doubtful) > 0; c.doubtful = c.doubtful[1:] {
		id := c.doubtful[0]
		switch r := s.receipts[id]; {
		case r.number < firstNumber || r.visit == c.visit:
		case r.number >= number:
			return
		default:
			s.putReceipt(id, receipt{number: unnumbered, visit: r.visit})
		}
	}
}

// Stored says how the message of a receipt has fared, before the client is told. It may be called beside Pull.
func (c *Client) Stored(id uint16, stored bool) {
	s := c.session
	s.mu.Lock()
	defer s.mu.Unlock()
	r, known := s.receipts[id]
	switch {
	case !known || c.closed:
	case stored:
		s.putReceipt(id, receipt{number: complete, visit: r.visit})
	case r.number >= firstNumber:
		// It keeps its number, so that the logs that have taken it do not take the resend.
		r.refused = true
		s.receipts[id] = r
	default:
		c.dropReceipt(id)
	}
}

// Storing reports whether this connection has taken in a message with that ID, and not heard how it has fared.
func (c *Client) Storing(id uint16) bool {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	r := c.session.receipts[id]
	return r.visit == c.visit && r.number != complete
}

// Release takes a PUBREL, and reports whether the ID was in use. PUBCOMP must wait for [Client.Commit].
func (c *Client) Release(id uint16) (known bool) {
	c.session.mu.Lock()
	defer c.session.mu.Unlock()
	_, known = c.session.receipts[id]
	if known {
		c.dropReceipt(id)
	}
	return known
}

func (c *Client) dropReceipt(id uint16) {
	s := c.session
	if len(s.receipts) > freeReceipts {
		s.charge(c.store.env.Shares, -receiptBytes)
	}
	delete(s.receipts, id)
	s.log(journal.OpReceiptDone, int64(id))
}
