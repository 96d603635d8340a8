// Package dedup remembers the values of one header in the latest messages of a queue or an
// exchange, so that a message which repeats one can be dropped.
//
// An entry also knows how its message fared. A duplicate is confirmed only once the original
// is safe, and the resend of one that was nacked is no duplicate.
package dedup

import (
	"hash/maphash"
	"math"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
	"runnel/internal/storage/seglog"
)

// The names of the arguments. The last two are also those of headers.
const (
	ArgOn     = "x-message-deduplication"
	ArgSize   = "x-cache-size"
	ArgTTL    = "x-cache-ttl"
	ArgHeader = "x-deduplication-header"
)

const (
	// defaultSize is LavinMQ's.
	defaultSize = 128
	// EntryBytes is the memory that one value takes, however long it is.
	EntryBytes = 160

	maxTTLMillis = math.MaxInt64 / 2
)

// Options are what the arguments mean. The zero value is off.
type Options struct {
	Size int64
	// TTLMillis is [args.Unset] if values never expire.
	TTLMillis int64
	Header    string
}

// Parse reads the arguments. With implied set, [ArgOn] need not be among them.
func Parse(p *args.Parser, implied bool) Options {
	if on := p.Flag(ArgOn); !on && !implied {
		return Options{}
	}
	o := Options{Size: defaultSize, TTLMillis: p.Number(ArgTTL, 0, maxTTLMillis), Header: ArgHeader}
	if size := p.Number(ArgSize, 0, math.MaxInt32); size != args.Unset {
		o.Size = max(size, 1)
	}
	if header := p.Name(ArgHeader); header.Given {
		o.Header = header.Text
	}
	return o
}

// Difference names the first argument in which two differ, or returns "".
func (o Options) Difference(other Options) string {
	switch {
	case o == other:
		return ""
	case o.Size == 0 || other.Size == 0:
		return ArgOn
	case o.Size != other.Size:
		return ArgSize
	case o.TTLMillis != other.TTLMillis:
		return ArgTTL
	}
	return ArgHeader
}

// CheckSize refuses a cache that needs more memory than one may have.
func (o Options) CheckSize(maxBytes int64) error {
	if o.Size > maxBytes/EntryBytes {
		return errs.Invalid.Errorf("%s is %d; the broker's memory allows %d (limits.memory)", ArgSize, o.Size, maxBytes/EntryBytes)
	}
	return nil
}

// ID is a message's value. Its hash has 128 bits and random seeds, so two do not collide.
type ID struct {
	hash      [2]uint64
	ttlMillis int64
}

var seeds = [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}

// Cache holds the latest values. Only Identify and Bytes are safe for concurrent use.
type Cache struct {
	options Options
	entries map[[2]uint64]*Entry
	// The entries are listed by age. Those before unsettled hold on to no commit.
	oldest, unsettled, newest *Entry
}

// New returns nil if the options are off. One that was declared with more memory is cut to maxBytes.
func New(options Options, maxBytes int64) *Cache {
	if options.Size == 0 {
		return nil
	}
	options.Size = max(min(options.Size, maxBytes/EntryBytes), 1)
	return &Cache{options: options}
}

// Bytes is the memory that it takes when it is full. It may be nil.
func (c *Cache) Bytes() int64 {
	if c == nil {
		return 0
	}
	return c.options.Size * EntryBytes
}

// Identify reports false for a message without the header, or a cache that is nil.
func (c *Cache) Identify(properties amqp.Properties) (id ID, ok bool) {
	if c == nil {
		return id, false
	}
	headers := properties.Headers()
	value, _ := headers.Lookup(c.options.Header)
	if value.Kind() == amqp.KindVoid {
		return id, false
	}
	text, isText := value.Bytes()
	if n, isInt := value.Int(); isInt {
		value = amqp.Int64(n) // libraries choose the width
	}
	if !isText {
		text = amqp.Array(nil).With(value)
	}
	id = ID{[2]uint64{maphash.Bytes(seeds[0], text), maphash.Bytes(seeds[1], text)}, c.options.TTLMillis}
	if !isText {
		id.hash[0]++
	}
	if own := args.Lookup(headers, ArgTTL); own.Given() {
		if millis, ok := own.Number(); ok && millis >= 0 {
			id.ttlMillis = min(millis, maxTTLMillis)
		}
	}
	return id, true
}

// Find returns the entry of an earlier message that is stored, or may yet be. now is a stamp.
func (c *Cache) Find(id ID, now int64) *Entry {
	e := c.entries[id.hash]
	if e == nil {
		return nil
	}
	e.settle()
	if e.failed || now >= e.expires {
		c.remove(e)
		return nil
	}
	return e
}

// Add takes a value that Find has not found, in place of the oldest if the cache is full.
func (c *Cache) Add(id ID, now int64) *Entry {
	for c.unsettled != nil && c.unsettled.settle() {
		c.unsettled = c.unsettled.newer
	}
	if int64(len(c.entries)) >= c.options.Size {
		c.remove(c.oldest)
	}
	e := &Entry{hash: id.hash, expires: math.MaxInt64, older: c.newest}
	if id.ttlMillis != args.Unset {
		e.expires = now + id.ttlMillis
	}
	if c.entries == nil {
		c.entries = make(map[[2]uint64]*Entry)
	}
	if c.newest == nil {
		c.oldest = e
	} else {
		c.newest.newer = e
	}
	if c.unsettled == nil {
		c.unsettled = e
	}
	c.entries[id.hash], c.newest = e, e
	return e
}

func (c *Cache) remove(e *Entry) {
	delete(c.entries, e.hash)
	if c.unsettled == e {
		c.unsettled = e.newer
	}
	if e.older == nil {
		c.oldest = e.newer
	} else {
		e.older.newer = e.newer
	}
	if e.newer == nil {
		c.newest = e.older
	} else {
		e.newer.older = e.older
	}
	e.older, e.newer = nil, nil
}

// Entry is the first message with some value.
type Entry struct {
	hash         [2]uint64
	expires      int64
	older, newer *Entry
	// unwritten counts the queues that have yet to say how it fared.
	unwritten int32
	failed    bool
	commits   []*seglog.Commit
}

// Expect says that it goes to one more queue, for which Written must follow.
func (e *Entry) Expect() { e.unwritten++ }

// Unwritten reports whether some Written is still to come.
func (e *Entry) Unwritten() bool { return e.unwritten > 0 }

// Written says whether a queue has taken it and, unless that is nil, which commit makes it safe.
func (e *Entry) Written(taken bool, commit *seglog.Commit) {
	e.unwritten--
	e.failed = e.failed || !taken
	if taken && commit != nil {
		e.commits = append(e.commits, commit)
	}
}

// DependOn says that it is safe only once another is, which is written.
func (e *Entry) DependOn(other *Entry) { e.commits = append(e.commits, other.commits...) }

// Commits are those that a duplicate's confirm must wait for.
func (e *Entry) Commits() []*seglog.Commit { return e.commits }

// settle lets go of the commits that are done, and reports whether the outcome is known.
func (e *Entry) settle() bool {
	for len(e.commits) > 0 {
		done, err := e.commits[0].Result()
		if !done {
			return false
		}
		e.failed, e.commits = e.failed || err != nil, e.commits[1:]
	}
	e.commits = nil
	return e.unwritten == 0
}
