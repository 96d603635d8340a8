package mqttload

import (
	"bufio"
	"bytes"
	"encoding/json"
	"errors"
	"net"
	"strings"
	"sync"
	"testing"

	"runnel/internal/bench/task"
	"runnel/internal/mqtt/packet"
	"runnel/test/support/testenv"
)

// fakeBroker passes every message on to every subscriber.
type fakeBroker struct {
	// alter returns what to deliver for the nth message. It may be nil.
	alter func(n int, m packet.Publish) []packet.Publish

	mu          sync.Mutex
	subscribers []net.Conn
	sessions    map[string]bool // whether each client's is persistent
	published   int
}

func (b *fakeBroker) run(t *testing.T, f Flow, deliveries int) (measured int, err error) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	testenv.Must(t, err)
	defer listener.Close()
	b.sessions = map[string]bool{}
	go func() {
		for socket, err := listener.Accept(); err == nil; socket, err = listener.Accept() {
			go b.serve(socket)
		}
	}()
	err = task.Run(t.Context(), func(g *task.Group) {
		f.Run(g, Broker{Address: listener.Addr().String(), Timeout: testenv.Patience}, deliveries, func(count int, tasks ...func()) {
			measured = count
			g.Parallel(tasks...)
		})
	})
	b.mu.Lock()
	defer b.mu.Unlock()
	for clientID, persistent := range b.sessions {
		if persistent {
			t.Errorf("the session %s is left", clientID)
		}
	}
	return measured, err
}

func (b *fakeBroker) serve(socket net.Conn) {
	defer socket.Close()
	packets := bufio.NewScanner(socket)
	packets.Split(func(data []byte, _ bool) (int, []byte, error) {
		_, size, err := packet.Parse(data, packet.MaxBytes)
		if errors.Is(err, packet.ErrIncomplete) {
			return 0, nil, nil
		}
		return size, data[:size], err
	})
	for packets.Scan() {
		p, _, _ := packet.Parse(packets.Bytes(), packet.MaxBytes)
		b.handle(socket, p)
	}
}

func (b *fakeBroker) handle(socket net.Conn, p packet.Packet) {
	b.mu.Lock()
	defer b.mu.Unlock()
	var login packet.Connect
	var request packet.Subscribe
	var m packet.Publish
	switch {
	case p.Type == packet.TypeConnect && login.Decode(p) == nil:
		b.sessions[login.ClientID] = !login.CleanStart
		_, _ = socket.Write((&packet.Connack{}).Append(nil, version))
	case p.Type == packet.TypeSubscribe && request.Decode(p, version) == nil:
		b.subscribers = append(b.subscribers, socket)
		granted := []packet.Reason{packet.Reason(request.Subscriptions[0].QoS)}
		_, _ = socket.Write((&packet.Suback{Type: packet.TypeSuback, ID: request.ID, Reasons: granted}).Append(nil, version))
	case p.Type == packet.TypePublish && m.Decode(p, version) == nil:
		if m.QoS > 0 {
			_, _ = socket.Write((&packet.Ack{Type: packet.TypePuback, ID: m.ID}).Append(nil, version))
		}
		b.deliver(m)
	}
}

func (b *fakeBroker) deliver(m packet.Publish) {
	deliveries := []packet.Publish{m}
	if b.alter != nil {
		deliveries = b.alter(b.published, m)
	}
	b.published++
	for _, d := range deliveries {
		for _, subscriber := range b.subscribers {
			_, _ = subscriber.Write(d.Append(nil, version))
		}
	}
}

func TestEverySubscriberGetsEveryMessage(t *testing.T) {
	t.Parallel()
	for _, f := range []Flow{{0, 1, 3, 100}, {1, 1, 3, 100}, {1, 100, 1, 1}} {
		b := &fakeBroker{}
		measured, err := b.run(t, f, 3300)
		if err != nil || measured != 3300 || b.published != 3300/f.Subscribers {
			t.Errorf("%+v: %d deliveries of %d messages, %v", f, measured, b.published, err)
		}
	}
}

func TestWrongDeliveriesFailTheRound(t *testing.T) {
	t.Parallel()
	type many = []packet.Publish
	for text, alter := range map[string]func(packet.Publish) many{
		"expected message 7, got 8": func(packet.Publish) many { return nil },
		"expected message 8, got 7": func(m packet.Publish) many { return many{m, m} },
		"a body is damaged":         func(m packet.Publish) many { m.Payload[len(m.Payload)-3]++; return many{m} },
		`damaged: "{\"id\":\"Aaaa`:  func(m packet.Publish) many { m.Payload[idAt] = 'A'; return many{m} },
		"a body has only 3 bytes":   func(m packet.Publish) many { m.Payload = m.Payload[:3]; return many{m} },
		"message 7 has the topic":   func(m packet.Publish) many { m.Topic = bytes.ToUpper(m.Topic); return many{m} },
		"message 7 came at QoS 0":   func(m packet.Publish) many { m.QoS = 0; return many{m} },
	} {
		b := &fakeBroker{alter: func(n int, m packet.Publish) many {
			if n == 7 {
				return alter(m)
			}
			return many{m}
		}}
		if _, err := b.run(t, Flow{1, 1, 1, 100}, 20); err == nil || !strings.Contains(err.Error(), text) {
			t.Errorf("got %v, want %q", err, text)
		}
	}
}

func TestMessagesAreJSONOfTheStatedSizesOnTopicsOfTheirOwn(t *testing.T) {
	t.Parallel()
	seen := map[string]bool{}
	for _, m := range newMessages("name") {
		seen[string(m.topic)] = true
		if !json.Valid(m.body) || len(m.body) < 25 || len(m.body) > 85 {
			t.Errorf("got the body %q", m.body)
		}
	}
	if len(seen) != 1600 {
		t.Errorf("got %d topics", len(seen))
	}
}
