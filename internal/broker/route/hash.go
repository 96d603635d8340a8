package route

import (
	"encoding/binary"
	"fmt"
	"math"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/errs"
)

// HashType is the name of the consistent-hash exchange.
const HashType = "x-consistent-hash"

// The first is LavinMQ's name for the second.
const (
	argHashOn       = "x-hash-on"
	argHashHeader   = "hash-header"
	argHashProperty = "hash-property"
)

// hashedProperties has the place of each among the properties.
var hashedProperties = map[string]int{"correlation_id": 5, "message_id": 8, "timestamp": 9}

// HashOn is what a consistent-hash exchange goes by. The zero value is the routing key.
type HashOn struct {
	header   args.Name
	property int
}

// HashArguments names those that ParseHashOn reads.
func HashArguments() []string { return []string{argHashOn, argHashHeader, argHashProperty} }

// ParseHashOn reads the arguments of such an exchange.
func ParseHashOn(p *args.Parser) (on HashOn) {
	on.header = p.Name(argHashHeader)
	if alias := p.Name(argHashOn); !on.header.Given {
		on.header = alias
	} else if alias != on.header {
		p.Forbid(argHashOn, "left out, or the same as "+argHashHeader)
	}
	if on.header.Given {
		p.Forbid(argHashProperty, "left out if a header is hashed")
	} else if _, given := p.Next(argHashProperty); given {
		on.property = hashedProperties[p.Choice(argHashProperty, "correlation_id", "message_id", "timestamp")]
	}
	return on
}

// hashTable sends each key to one destination, by weighted rendezvous hashing: each draws
// a lot from the key and its own name, and the best wins. So the choice depends on neither
// the order of the bindings nor anything stored, and a binding that comes or goes moves only
// its own keys. The hash must never change, or an upgrade would move them all.
type hashTable[D comparable] struct {
	// groups has the bindings by weight.
	groups []hashGroup[D]
}

type hashGroup[D comparable] struct {
	weight       float64
	seeds        []uint64
	destinations []D
}

func newHash[D comparable]() Table[D] { return new(hashTable[D]) }

func weightOf(key string) (float64, error) {
	weight, err := strconv.ParseUint(key, 10, 32)
	if err != nil || weight == 0 {
		return 0, errs.Invalid.Errorf("the binding key is %s; in an exchange of type %s it is a weight, and must be a whole number from 1 to %d",
			errs.Quote(key), HashType, uint32(math.MaxUint32))
	}
	return float64(weight), nil
}

func (t *hashTable[D]) Check(b Binding[D]) error {
	_, err := weightOf(b.Key)
	return err
}

// groupFor returns the place of a binding's group, which it makes if need be.
func (t *hashTable[D]) groupFor(b Binding[D]) int {
	weight, _ := weightOf(b.Key) // it has passed Check
	for i := range t.groups {
		if t.groups[i].weight == weight {
			return i
		}
	}
	t.groups = append(t.groups, hashGroup[D]{weight: weight})
	return len(t.groups) - 1
}

func (t *hashTable[D]) Add(b Binding[D]) {
	g := &t.groups[t.groupFor(b)]
	g.seeds, g.destinations = append(g.seeds, hashBytes(fmt.Append(nil, b.Destination))), append(g.destinations, b.Destination)
}

func (t *hashTable[D]) Remove(b Binding[D]) {
	at := t.groupFor(b)
	g := &t.groups[at]
	i, last := 0, len(g.seeds)-1
	for g.destinations[i] != b.Destination {
		i++
	}
	g.seeds[i], g.destinations[i] = g.seeds[last], g.destinations[last]
	clear(g.destinations[last:])
	g.seeds, g.destinations = g.seeds[:last], g.destinations[:last]
	if last == 0 {
		last = len(t.groups) - 1
		t.groups[at] = t.groups[last]
		t.groups = t.groups[:last]
	}
}

func (t *hashTable[D]) Match(m *Match[D]) {
	key, bestScore := m.HashOn.hash(m.Key, m.Properties), math.Inf(-1)
	var winner *D
	for i := range t.groups {
		g, best, bestLot := &t.groups[i], 0, uint64(0)
		for j, seed := range g.seeds {
			if lot := scramble(key ^ seed); lot >= bestLot {
				best, bestLot = j, lot
			}
		}
		var score float64
		if len(t.groups) > 1 {
			score = math.Log(float64(bestLot>>11|1)/(1<<53)) / g.weight
		}
		if score > bestScore {
			winner, bestScore = &g.destinations[best], score
		}
	}
	if winner != nil {
		m.Found = append(m.Found, *winner)
	}
}

// hash takes a value that is absent for an empty one, and a number for its digits.
func (on *HashOn) hash(key []byte, properties amqp.Properties) uint64 {
	switch {
	case on.property != 0:
		return hashBytes(propertyAt(properties, on.property))
	case !on.header.Given:
		return hashBytes(key)
	}
	value, _ := properties.Headers().Lookup(on.header.Text)
	if n, isInt := value.Int(); isInt {
		var digits [20]byte
		return hashBytes(strconv.AppendInt(digits[:0], n, 10))
	}
	text, isText := value.Bytes()
	if !isText && value.Kind() != amqp.KindVoid {
		text = amqp.Array(nil).With(value)
	}
	return hashBytes(text)
}

// propertyAt borrows one of some valid properties, up to the timestamp.
func propertyAt(properties []byte, place int) []byte {
	flags, rest := binary.BigEndian.Uint16(properties), properties[2:]
	for i := 0; i <= place; i++ {
		if flags&(1<<(15-i)) == 0 {
			continue
		}
		from, size := 1, int(rest[0])
		switch i {
		case 2: // the headers
			from, size = 4, int(binary.BigEndian.Uint32(rest))
		case 3, 4: // the delivery mode and the priority
			from, size = 0, 1
		case 9: // the timestamp
			from, size = 0, 8
		}
		if i == place {
			return rest[from:][:size]
		}
		rest = rest[from+size:]
	}
	return nil
}

// hashBytes is FNV-1a, scrambled.
func hashBytes(data []byte) uint64 {
	hash := uint64(14695981039346656037)
	for _, b := range data {
		hash = (hash ^ uint64(b)) * 1099511628211
	}
	return scramble(hash)
}

// scramble is the last step of SplitMix64.
func scramble(x uint64) uint64 {
	x = (x ^ x>>30) * 0xBF58476D1CE4E5B9
	x = (x ^ x>>27) * 0x94D049BB133111EB
	return x ^ x>>31
}
