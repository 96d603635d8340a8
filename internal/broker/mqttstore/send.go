package mqttstore

import (
	"strconv"

	"runnel/internal/broker/mqttstore/inflight"
	"runnel/internal/broker/mqttstore/live"
	"runnel/internal/mqtt/convert"
	"runnel/internal/mqtt/packet"
	"runnel/internal/mqtt/topic"
	"runnel/internal/storage/seglog"
)

const (
	// fileBodyBytes is the size from which a body is left in its file.
	fileBodyBytes = 64 << 10
	// maxAliases bounds the topics that get one. They are the first that a connection is sent.
	maxAliases = 64
	// aliasBytes is the most that an alias adds to a packet.
	aliasBytes = 5
)

// body says where a large one is: in the file, if that is open, and else with the reader.
type body struct {
	reader *seglog.Reader
	file   seglog.Body
}

// sendNew sends a message by p.grant, unless it is not for sending. d has its origin. It reports whether that is in flight now.
func (p *pull) sendNew(e *seglog.Entry, from *body, stamp int64, d delivery) (inFlight bool, err error) {
	m := &p.message
	m.Read(e.Header)
	if d.Origin == inflight.FromStream {
		m.QoS = max(m.QoS, 1) // all that a stream has is stored, and only PUBACK should move a bookmark
	}
	d.QoS, d.Retain = min(m.QoS, p.grant.QoS), d.Origin == inflight.FromRetained || m.Retain && p.grant.RetainAsPublished
	if m.ExpiryMillis != convert.NoExpiry && p.env.Left(stamp, m.ExpiryMillis) <= 0 {
		p.env.Shares.Expired.Add(1)
		p.scanned++
		return false, nil
	}
	sent, err := p.send(e, from, stamp, &d)
	if !sent || d.QoS == 0 {
		return false, err
	}
	p.session.inFlight.Add(d)
	return true, nil
}

// send appends the packet of p.message, unless the client may not have it. A delivery that has an ID is sent again.
func (p *pull) send(e *seglog.Entry, from *body, stamp int64, d *delivery) (sent bool, err error) {
	c, m := p.client, &p.publish
	v := c.options.Version
	if d.Origin != inflight.FromStream && !c.reader.MayReadTopic(e.Key) {
		p.env.Shares.Forbidden.Add(1)
		p.scanned++
		return false, nil
	}
	p.topic = topic.AppendSwapped(p.topic[:0], e.Key)
	if d.Origin == inflight.FromStream && !topic.Valid(e.Key) {
		p.topic = append(p.topic[:0], d.Sub.replay.topic...)
	}
	m.Topic, m.QoS, m.Retain, m.Dup = p.topic, d.QoS, d.Retain, d.ID != 0
	if v == packet.V5 {
		p.setProperties(e, stamp, d)
	}
	size := m.Size(v, e.BodyBytes)
	if size > c.options.MaxPacketBytes {
		p.env.Shares.TooLarge.Add(1)
		p.scanned++
		return false, nil
	}
	payload := e.Body
	if e.BodyBytes >= fileBodyBytes || len(payload) < e.BodyBytes {
		if from.file.File == nil {
			if from.file, err = from.reader.OpenBody(); err != nil {
				return false, err
			}
		}
		p.out.File, from.file, payload = from.file, seglog.Body{}, nil
	}
	if d.QoS > 0 {
		if d.ID == 0 {
			d.ID = p.session.inFlight.NextID()
		}
		p.session.inFlight.MarkSent(d)
		m.ID, p.durable = d.ID, p.durable || d.QoS == 2
	}
	if c.options.TopicAliases > 0 {
		p.useAlias(size)
	}
	out := p.out.Room(size + aliasBytes - e.BodyBytes + len(payload))
	out.B = append(m.AppendHead(out.B, v, e.BodyBytes), payload...)
	p.out.Delivered++
	if d.Origin != inflight.FromStream {
		p.sent.Add(live.Tally{Count: 1, Bytes: int64(e.BodyBytes)})
	}
	return true, nil
}

func (p *pull) setProperties(e *seglog.Entry, stamp int64, d *delivery) {
	var left int64
	if p.message.ExpiryMillis != convert.NoExpiry {
		left = p.env.Left(stamp, p.message.ExpiryMillis)
	}
	p.properties = append(p.message.AppendProperties(p.properties[:0], left), p.grant.IDs...)
	if d.Origin == inflight.FromStream {
		all := p.properties
		p.properties = all[:0]
		for property := range all.All() { // each moves forward, if at all
			if string(property.Name) != OffsetProperty {
				p.properties = p.properties.With(property)
			}
		}
		var digits [20]byte
		p.properties = p.properties.With(packet.Property{ID: packet.UserProperty, Name: []byte(OffsetProperty), Data: strconv.AppendInt(digits[:0], e.Offset, 10)})
	}
	p.publish.Properties = p.properties
}

// useAlias changes p.publish, which has that size and p.properties.
func (p *pull) useAlias(size int) {
	c, m := p.client, &p.publish
	alias, known := c.aliases[string(m.Topic)]
	switch {
	case size+aliasBytes > c.options.MaxPacketBytes, !known && len(c.aliases) >= c.options.TopicAliases:
		return
	case known:
		m.Topic = nil
	default:
		if c.aliases == nil {
			c.aliases = make(map[string]uint16)
		}
		alias = uint16(len(c.aliases) + 1)
		c.aliases[string(m.Topic)] = alias
	}
	p.properties = p.properties.WithNumber(packet.TopicAlias, uint32(alias))
	m.Properties = p.properties
}

// appendAliased appends packets of ours with aliases, which only now have their place in the output.
func (p *pull) appendAliased(packets []byte) {
	for len(packets) > 0 {
		next, size, _ := packet.Parse(packets, packet.MaxBytes)
		_ = p.publish.Decode(next, packet.V5)
		p.properties = append(p.properties[:0], p.publish.Properties...)
		p.useAlias(size)
		out := p.out.Room(size + aliasBytes)
		out.B, packets = p.publish.Append(out.B, packet.V5), packets[size:]
	}
}
