package link

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"slices"
	"time"

	"runnel/internal/broker/message"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/internal/link/inbox"
	"runnel/internal/link/mqttlink"
)

const (
	mqttStateKind = "mqtt"
	// maxFormerFilters bounds those that a link has had since it last reached the far side.
	maxFormerFilters = 8
)

// mqttState is what a pull must know of its session on the far side after a restart.
type mqttState struct {
	// ClientID was drawn at Site. It is not used while the entry has its own.
	ClientID string `json:"client_id"`
	Site     string `json:"site"`
	// Filters are those that the session may have. The last is the present one.
	Filters []string `json:"filters"`
}

// mqttPull brings the messages of a persistent session here, and acknowledges those that are stored.
type mqttPull struct {
	mqttDialer
	state mqttState
	// subscribedAt is the address at which the session is known to have its subscription, or "".
	subscribedAt string
	// tooLarge says that the session's next message could not be read.
	tooLarge bool
}

func (r *runner) pullMQTT(ctx context.Context) {
	p := &mqttPull{mqttDialer: mqttDialer{runner: r}}
	for ctx.Err() == nil {
		if err := p.loadState(); err != nil {
			r.report.stalled(Waiting, fmt.Errorf("cannot store the link's client ID: %w", err))
			r.backOff(ctx, 0)
		} else {
			r.withInbox(ctx, p.use)
		}
	}
}

// loadState makes the client ID and the filter durable before the far side hears of them.
func (p *mqttPull) loadState() error {
	var state mqttState
	_ = json.Unmarshal(p.broker.LinkState(mqttStateKind, p.config.Name), &state) // a new link has none
	// Boxes from one disk image must not share a session, but the nodes of a cluster must, whatever their host names.
	isNew := state.ClientID == "" || state.Site != p.broker.Site() && !p.broker.InCluster()
	if isNew {
		if state.ClientID != "" && p.config.ClientID == "" {
			p.report.logger.Warn("this site has another name now, so the link leaves its session on the far side and starts a new one; client_id would keep it",
				"former_site", state.Site, "former_client_id", state.ClientID)
		}
		state.ClientID, state.Site = p.newClientID(), p.broker.Site()
	}
	filters := append(slices.DeleteFunc(slices.Clone(state.Filters), func(f string) bool { return f == p.config.Queue }), p.config.Queue)
	changed := isNew || !slices.Equal(filters, state.Filters)
	state.Filters = filters[max(len(filters)-1-maxFormerFilters, 0):]
	p.state, p.clientID = state, cmp.Or(p.config.ClientID, state.ClientID)
	if !changed {
		return nil
	}
	return p.saveState()
}

func (p *mqttPull) saveState() error {
	encoded, _ := json.Marshal(p.state) // it has only strings
	return p.broker.SetLinkState(mqttStateKind, p.config.Name, encoded)
}

// greeted follows each CONNECT. One that is not answered may have made a new session, which would then seem to be the old one.
func (p *mqttPull) greeted(c *mqttlink.Conn) {
	if c != nil && !c.SessionPresent {
		if p.subscribedAt != "" {
			p.report.logger.Warn("the far side no longer has the link's session, so what was published there meanwhile will not come", "client_id", p.clientID)
		}
		p.tooLarge = false
	}
	if c == nil || !c.SessionPresent {
		p.subscribedAt = ""
	}
}

func (p *mqttPull) use(ctx context.Context, in *inbox.Inbox, target config.Target) error {
	conn, err := p.dial(ctx, target, p.greeted)
	if err != nil {
		return err
	}
	p.report.connecting(false)
	if !conn.client.Lasts && !conn.client.SessionPresent && p.failures == 0 {
		p.report.logger.Warn("the far side keeps no sessions, so what is published there while the link is down will not come")
	}
	freed := newSignal()
	subscriber := mqttlink.Subscribe(conn.client, mqttlink.Subscription{
		Filter: p.config.Queue, Made: p.subscribedAt == target.Addr, Former: p.state.Filters[:len(p.state.Filters)-1],
		MaxBytes: int(p.broker.MaxMessageSize()) + message.MaxPropertiesBytes, Room: p.broker.NewIntake(freed), RoomFreed: freed,
	})
	defer subscriber.Close()
	defer conn.close()
	// A write that is stuck must not hold up a stop, but what is being stored may still be acknowledged.
	defer context.AfterFunc(ctx, func() {
		subscriber.Stop()
		time.AfterFunc(2*p.timing.stopGrace, func() { conn.socket.abort(nil) })
	})()
	for {
		news, err := subscriber.Next()
		if err != nil {
			return p.explain(conn, err)
		}
		p.note(&news, target)
		if len(news.Messages) == 0 {
			continue
		}
		result, err := in.Store(ctx, inboxMessages(news.Messages, target), p.noteStored)
		subscriber.Acknowledge(result.Stored)
		if err != nil {
			return err
		}
	}
}

func (p *mqttPull) note(news *mqttlink.News, target config.Target) {
	if news.Subscribed {
		p.subscribedAt = target.Addr
		if !p.tooLarge {
			p.report.running()
		}
	}
	if news.Unsubscribed {
		p.state.Filters = []string{p.config.Queue}
		_ = p.saveState() // at worst the next start ends them again
	}
}

func inboxMessages(arrived []mqttlink.Incoming, from config.Target) []inbox.Message {
	messages, host := make([]inbox.Message, len(arrived)), from.Host()
	for i, m := range arrived {
		messages[i] = inbox.Message{Exchange: mqttstore.Exchange, RoutingKey: m.RoutingKey, Properties: m.Properties, Body: m.Body, Origin: host}
	}
	return messages
}

func (p *mqttPull) explain(conn *mqttConn, err error) error {
	large, isTooLarge := errors.AsType[*mqttlink.TooLarge](err)
	p.tooLarge = isTooLarge
	if isTooLarge {
		reason := fmt.Sprintf("the next message has %d bytes, and the limit here is %d (limits.max_message_size)", large.Bytes, p.broker.MaxMessageSize())
		return &refusal{reason: reason, bytes: int64(large.Bytes)}
	}
	if _, isRefusal := errors.AsType[*mqttlink.Refusal](err); isRefusal {
		p.loggedInAt = time.Time{} // without a subscription the login is worth nothing
		return markRefusedLogin(err)
	}
	if time.Since(p.loggedInAt) > p.timing.lastRetry {
		p.failures = 0 // a link that lasts has recovered, even with nothing to bring
	}
	return conn.explain(err)
}
