package broker

import (
	"runnel/internal/ranges"
	"runnel/internal/storage/seglog"
)

// The length limits of a classic queue count the messages that are ready.

// fitting returns how many of the records the queue accepts now.
func (c *classic) fitting(records []seglog.Record) int {
	if c.settings.overflow == dropHead {
		return len(records)
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	count, bytes := c.ready.Len(), c.readyBytes
	for i := range records {
		if count, bytes = count+1, bytes+int64(len(records[i].Body)); c.exceeds(count, bytes) {
			return i
		}
	}
	return len(records)
}

func (c *classic) refuses(count, bodyBytes int) bool {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.settings.overflow != dropHead && c.exceeds(c.ready.Len()+int64(count), c.readyBytes+int64(bodyBytes))
}

func (c *classic) exceeds(count, bytes int64) bool {
	s := &c.settings
	return s.maxLength != unset && count > s.maxLength || s.maxLengthBytes != unset && bytes > s.maxLengthBytes
}

// dropOverflow drops the oldest messages of a queue that is too long. The caller holds mu.
func (c *classic) dropOverflow() {
	for c.settings.overflow == dropHead && c.ready.Len() > 0 && c.exceeds(c.ready.Len(), c.readyBytes) {
		surplus := int64(1)
		if c.settings.maxLength != unset {
			surplus = max(surplus, c.ready.Len()-c.settings.maxLength)
		}
		ids := c.head(surplus)
		c.unready(ids)
		c.kill(ids, reasonMaxLength)
	}
}

// measure returns the size of the messages' bodies, if the queue has a limit on
// that. Reading them again keeps a long queue's sizes out of memory. The caller holds mu.
func (c *classic) measure(ids ranges.Range) (bytes int64) {
	if c.settings.maxLengthBytes == unset {
		return 0
	}
	defer c.meter.release()
	for id := ids.From; id < ids.To; {
		entry, next, err := c.meter.fetch(id)
		if err != nil {
			// The sum is put right when the queue next runs empty.
			c.reportFailure("read messages", err)
			break
		}
		if id = next; entry != nil {
			bytes += int64(entry.BodyBytes)
		}
	}
	return bytes
}
