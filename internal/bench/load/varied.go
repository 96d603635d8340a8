package load

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math/rand/v2"

	"runnel/amqp"
)

const (
	// There are 1,600 routing keys: for each site, so many sensors of each kind.
	variedSites, variedSensors = manyPublishers, 4
	minVariedBytes             = 60
	maxVariedBytes             = 220

	// A message's ID is its number in idBytes letters. It is in the body too.
	idBytes      = 8
	bodyBeforeID = `{"id":"`
	// A message's timestamp is its number of seconds after firstTimestamp.
	firstTimestamp = 1_700_000_000
	timestampBytes = 8
)

// varied is messages that all differ. Its bodyBytes is their mean size.
var varied = shape{bodyBytes: (minVariedBytes + maxVariedBytes) / 2, varied: true}

// variedAt is the varied messages of one site, from 1.
func variedAt(site int) shape {
	s := varied
	s.variant = site
	return s
}

// variedBatch is the frames of one message for each routing key, in a shuffled order. They
// are sent round and round, each time with a new ID and timestamp.
type variedBatch struct {
	frames   []byte
	messages []variedMessage
}

// variedMessage has the parts of one message. body and last alias its frames.
type variedMessage struct {
	start, end int
	key, body  []byte
	headers    amqp.Table
	// last is the last two properties: the ID and the timestamp.
	last []byte
}

func newVariedBatch(s shape) *variedBatch {
	const persistent = 2
	const perSite = variedSensors * len(sensorKinds)
	random := rand.New(rand.NewPCG(1, uint64(s.variant)))
	firstSite, sites := 1, variedSites
	if s.variant != 0 {
		firstSite, sites = s.variant, 1
	}
	// The messages point into frames, so it must never have to grow.
	b := &variedBatch{frames: make([]byte, 0, sites*perSite*(2*maxVariedBytes+len(s.exchange)))}
	for _, i := range random.Perm(sites * perSite) {
		site, sensor, kind := firstSite+i/perSite, i%perSite/len(sensorKinds), sensorKinds[i%len(sensorKinds)]
		m := variedMessage{start: len(b.frames), key: fmt.Appendf(nil, "site.%d.sensor.%d.%s", site, sensor, kind)}
		m.headers = amqp.Table{}.With("site", amqp.String(fmt.Sprint("site-", site))).With("battery", amqp.Int32(random.Int32N(100)))
		properties := amqp.BasicProperties{
			ContentType: "application/json", Headers: m.headers, DeliveryMode: persistent,
			MessageID: string(make([]byte, idBytes)), Timestamp: firstTimestamp,
		}
		body := variedBody(random, kind)
		b.frames = (&amqp.BasicPublish{Exchange: []byte(s.exchange), RoutingKey: m.key}).Append(b.frames, channel)
		b.frames = (&amqp.ContentHeader{BodySize: uint64(len(body)), Properties: properties.Append(nil)}).Append(b.frames, channel)
		m.last = payloadEnd(b.frames, idBytes+timestampBytes)
		b.frames = amqp.AppendBody(b.frames, channel, body, amqp.MinFrameMax)
		m.body, m.end = payloadEnd(b.frames, len(body)), len(b.frames)
		b.messages = append(b.messages, m)
	}
	return b
}

// payloadEnd returns the last bytes of the last frame's payload.
func payloadEnd(frames []byte, size int) []byte { return frames[len(frames)-1-size : len(frames)-1] }

func variedBody(random *rand.Rand, kind string) []byte {
	size := minVariedBytes + random.IntN(maxVariedBytes-minVariedBytes+1)
	body := fmt.Appendf(nil, `%s%*s","%s":%.2f,"note":"`, bodyBeforeID, idBytes, "", kind, 100*random.Float64())
	for len(body) < size-len(`"}`) {
		body = append(body, 'a'+byte(random.IntN(26)))
	}
	return append(body, `"}`...)
}

// idOf has a letter from a to p for each four bits of a number.
func idOf(number uint32) uint64 {
	n := uint64(number)
	n = (n | n<<16) & 0x0000FFFF0000FFFF
	n = (n | n<<8) & 0x00FF00FF00FF00FF
	n = (n | n<<4) & 0x0F0F0F0F0F0F0F0F
	return n + 0x6161616161616161
}

func numberOf(id uint64) uint32 {
	n := (id - 0x6161616161616161) & 0x0F0F0F0F0F0F0F0F
	n = (n | n>>4) & 0x00FF00FF00FF00FF
	n = (n | n>>8) & 0x0000FFFF0000FFFF
	return uint32(n | n>>16)
}

func (m *variedMessage) renumber(number uint32) {
	id := idOf(number)
	binary.BigEndian.PutUint64(m.body[len(bodyBeforeID):], id)
	binary.BigEndian.PutUint64(m.last, id)
	binary.BigEndian.PutUint64(m.last[idBytes:], firstTimestamp+uint64(number))
}

func (b *variedBatch) indexOf(number uint32) int { return int(number % uint32(len(b.messages))) }

func (b *variedBatch) capacityFrom(first uint64) int {
	return min(len(b.messages)-b.indexOf(uint32(first)), maxWriteBytes*len(b.messages)/len(b.frames))
}

func (b *variedBatch) number(first uint64, count int) []byte {
	messages := b.messages[b.indexOf(uint32(first)):][:count]
	for i := range messages {
		messages[i].renumber(uint32(first) + uint32(i))
	}
	return b.frames[messages[0].start:messages[count-1].end]
}

// variedChecker compares deliveries with what was published, frame by frame.
type variedChecker struct {
	*variedBatch
	// due is the number of the message that the consumer expects.
	due uint32
}

// receive takes the content of a delivery, and returns its message's number.
// A frame is gone once the next is read, so each is compared with the message that is due.
func (v *variedChecker) receive(c *consumer) (uint64, error) {
	number := v.due
	want := &v.messages[v.indexOf(number)]
	want.renumber(number)
	sameKey := bytes.Equal(c.deliver.RoutingKey, want.key)
	var header amqp.ContentHeader
	if err := c.nextHeader(&header); err != nil {
		return 0, err
	}
	sameProperties := bytes.HasSuffix(header.Properties, want.last) && hasHeaders(header.Properties.Headers(), want.headers)
	body, err := c.nextContent(amqp.FrameBody)
	if err != nil {
		return 0, err
	}
	sameBody := bytes.Equal(body, want.body) && header.BodySize == uint64(len(body))
	if !sameBody && len(body) >= minVariedBytes {
		if other := numberOf(binary.BigEndian.Uint64(body[len(bodyBeforeID):])); other != number {
			return uint64(other), nil
		}
	}
	switch {
	case !sameBody:
		return 0, fmt.Errorf("message %d has a damaged body", number)
	case !sameKey:
		return 0, fmt.Errorf("message %d has lost its routing key", number)
	case !sameProperties:
		return 0, fmt.Errorf("message %d has lost its ID, its timestamp or a header", number)
	}
	return uint64(number), nil
}

// hasHeaders allows a broker to add headers, and to change their order.
func hasHeaders(got, want amqp.Table) bool {
	if bytes.HasPrefix(got, want) {
		return true
	}
	for name, value := range want.All() {
		if found, _ := got.Lookup(string(name)); !found.Equal(value) {
			return false
		}
	}
	return true
}

// newVariedPublisher has a topic exchange send the messages of a shape to a new stream.
func (r *round) newVariedPublisher(exchange string, s shape) *publisher {
	queue, pattern := r.newQueue(asStream), "site.*.sensor.#"
	if s.variant != 0 {
		pattern = fmt.Sprintf("site.%d.sensor.#", s.variant)
	}
	r.bind(queue, exchange, pattern)
	s.exchange = exchange
	return r.newPublisher(queue, s)
}

// publishVariedFromMany has a publisher and a stream for each site, and one exchange for all.
func publishVariedFromMany(r *round) {
	exchange := r.newExchange("topic")
	var publishers []*publisher
	for site := range variedSites {
		publishers = append(publishers, r.newVariedPublisher(exchange, variedAt(site+1)))
	}
	r.measureConfirms(publishers)
	r.readBack(publishers...)
}
