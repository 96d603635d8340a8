package amqp091

import (
	"sync/atomic"

	"runnel/amqp"
	"runnel/internal/units"
)

// budget bounds the bytes of half-received messages, over all connections.
type budget struct {
	limit int64
	used  atomic.Int64
}

// take reports whether there was room for the bytes, which must then be given back.
func (b *budget) take(bytes int64) bool {
	if b.used.Add(bytes) > b.limit {
		b.used.Add(-bytes)
		return false
	}
	return true
}

func (b *budget) giveBack(bytes int64) {
	b.used.Add(-bytes)
}

func (b *budget) exhausted(code amqp.ReplyCode) *amqp.Error {
	return amqp.Errorf(code, "the broker holds %s of half-received messages (limits.max_incoming_bytes); try again later", units.FormatBytes(b.limit))
}
