package link

import (
	"log/slog"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/internal/front/mqtt"
	"runnel/internal/front/wire"
	"runnel/test/support/memfs"
	"runnel/test/support/testenv"
)

// mqttBox is a box that serves MQTT behind a relay, and whose "q" gets all of amq.topic. Its messages are numbered in their bodies.
type mqttBox struct {
	*box
	relay *testenv.Relay
	// direct is the address without the relay.
	direct   string
	stopMQTT func()
}

func newMQTTBox(t *testing.T, arguments amqp091.Table, changes ...func(*broker.Options)) *mqttBox {
	t.Helper()
	b := &mqttBox{box: newBoxWith(t, arguments, changes...), relay: testenv.NewRelay(t, "")}
	must(t, b.QueueBind("q", "#", mqttstore.Exchange, false, nil))
	b.serveMQTT()
	return b
}

func (b *mqttBox) serveMQTT() {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(b.t, err)
	quiet := slog.New(slog.DiscardHandler)
	server := mqtt.New(b.broker, mqtt.Options{Config: b.options.Config, Logger: quiet})
	go func() { _ = wire.Accept(listener, quiet, server.Take) }() // it ends only when closed
	b.direct = listener.Addr().String()
	b.relay.Point(b.direct)
	b.stopMQTT = sync.OnceFunc(func() {
		b.relay.Point("")
		b.relay.Cut()
		listener.Close()
		server.Shutdown()
	})
	b.t.Cleanup(b.stopMQTT)
}

// loseItsPower starts it again on what a power cut leaves. Nothing passes the relay from that moment on.
func (b *mqttBox) loseItsPower(between *testenv.Relay, random *rand.Rand) {
	between.Set(testenv.Link{Stalled: true})
	left := b.options.FS.(*memfs.FS).PowerCut(random)
	b.uplinks.Close()
	between.Cut()
	b.stopMQTT()
	b.stop()
	b.options.FS = left
	b.start()
	b.serveMQTT()
	between.Set(testenv.Link{})
}

// syncSlowly leaves time for an acknowledgement to overtake a sync, if it can.
func (b *mqttBox) syncSlowly() {
	b.options.FS.(*memfs.FS).SetHook(func(op memfs.Op) error {
		if op.Kind == memfs.OpSync {
			time.Sleep(3 * time.Millisecond)
		}
		return nil
	})
}

// pushTo returns a link from "q" to an MQTT broker.
func pushTo(addr, version string) config.Forward {
	entry := config.DefaultForward()
	entry.Name, entry.Queue, entry.URLs, entry.MQTTVersion = "up", "q", []config.Secret{config.Secret("mqtt://guest:guest@" + addr)}, version
	return entry
}

// subscribeAt returns a link that pulls from one.
func subscribeAt(addr, version, filter string) config.Forward {
	entry := pushTo(addr, version)
	entry.Name, entry.Direction, entry.Queue = "down", config.Pull, filter
	return entry
}

// emit publishes the next numbers to amq.topic.
func (b *mqttBox) emit(key string, count int) {
	b.t.Helper()
	messages := make([]amqp091.Publishing, count)
	for i := range messages {
		messages[i] = amqp091.Publishing{DeliveryMode: amqp091.Persistent, Body: []byte(strconv.Itoa(b.published + 1 + i))}
	}
	b.send(mqttstore.Exchange, key, messages...)
}

func (b *mqttBox) count(queue string) int64 {
	count, _ := b.queue(queue).Counts()
	return count
}

func (b *mqttBox) bodies(queue string) (numbers []int) {
	b.t.Helper()
	for _, d := range b.read(queue) {
		number, _ := strconv.Atoi(string(d.Body))
		numbers = append(numbers, number)
	}
	return numbers
}

func (b *mqttBox) expectBodies(queue string, want ...int) {
	b.t.Helper()
	eventually(b.t, "the messages in "+queue, func() bool { return b.count(queue) >= int64(len(want)) })
	if got := b.bodies(queue); !slices.Equal(got, want) {
		b.t.Fatalf("%s holds %v, want %v", queue, got, want)
	}
}

// expectAllInOrder checks that each number first comes straight after the one before it.
func (b *mqttBox) expectAllInOrder(last int) {
	b.t.Helper()
	highest := 0
	for _, number := range b.bodies("q") {
		if number > highest+1 {
			b.t.Fatalf("message %d came after %d", number, highest)
		}
		highest = max(highest, number)
	}
	if highest != last {
		b.t.Fatalf("the last message is %d, want %d", highest, last)
	}
}

// allowTopics narrows what guest may do.
func (b *mqttBox) allowTopics(pattern string) {
	_, err := b.broker.PutTopicPermission(access.TopicPermission{User: access.Guest, VHost: "/", Exchange: mqttstore.Exchange, Write: pattern, Read: pattern})
	must(b.t, err)
}

// session returns the only persistent one.
func (b *mqttBox) session() (found mqttstore.SessionInfo) {
	b.t.Helper()
	vhost, _ := b.broker.VHost("/")
	sessions := slices.DeleteFunc(vhost.MQTT().Sessions(), func(s mqttstore.SessionInfo) bool { return !s.Persistent })
	if len(sessions) != 1 {
		b.t.Fatalf("the sessions are %+v", sessions)
	}
	return sessions[0]
}

func (b *mqttBox) owed() int64 {
	s := b.session()
	return s.Backlog + int64(s.InFlight)
}

func (b *mqttBox) awaitDrained() {
	b.t.Helper()
	b.await("the backlog to drain", func(s Status) bool { return s.State == Running && s.Lag == 0 })
}

// inEachVersion runs a test with a site and a far side, each with a stream.
func inEachVersion(t *testing.T, test func(t *testing.T, site, far *mqttBox, version string), changes ...func(*broker.Options)) {
	t.Parallel()
	for _, version := range []string{config.MQTT5, config.MQTT311} {
		t.Run(version, func(t *testing.T) {
			t.Parallel()
			far := newMQTTBox(t, asStream)
			test(t, newMQTTBox(t, asStream, changes...), far, version)
		})
	}
}
