package broker

import (
	"runnel/amqp"
	"runnel/internal/broker/feed"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
)

// LinkState returns what SetLinkState stored, or nil.
func (b *Broker) LinkState(kind, link string) []byte { return b.Setting(uplink.StateKey(kind, link)) }

// SetLinkState durably stores a few hundred bytes for a link. The kind is one word.
func (b *Broker) SetLinkState(kind, link string, value []byte) error {
	return b.PutSetting(uplink.StateKey(kind, link), value)
}

// NewIntake returns a pull's claim on the memory for large messages.
func (b *Broker) NewIntake(waker queue.Waker) *uplink.Intake {
	return b.sources.NewIntake(waker, b.shared.Config.Limits.MaxIncomingBytes)
}

// InCluster reports whether another node may take this one's place.
func (b *Broker) InCluster() bool { return b.shared.Config.Replication.Enabled() }

// MaxMessageSize is limits.max_message_size.
func (b *Broker) MaxMessageSize() int64 { return b.shared.Config.Limits.MaxMessageSize }

// Config returns the settings that the broker was opened with. They must not be modified.
func (b *Broker) Config() *config.Config { return b.shared.Config }

// Feed starts a consumer for another runnel that pulls the queue, as [feed.Open] does.
func (q *Queue) Feed(arguments amqp.Table, options *queue.ConsumeOptions) (queue.Consumer, error) {
	b := q.vhost.broker
	runs, err := b.sources.Runs(&q.uplinks)
	if err != nil {
		return nil, err
	}
	return feed.Open(feed.Origin{Queue: q.Queue, Runs: runs, Site: b.Site()}, arguments, options)
}
