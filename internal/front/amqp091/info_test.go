package amqp091

import (
	"net"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/queue"
	"runnel/internal/front/wire"
	"runnel/test/support/testenv"
)

// awaitReader waits until the only bookmark is in a state, with that lag.
func (r *rig) awaitReader(state queue.ReaderState, lag int64) {
	r.t.Helper()
	for deadline := time.Now().Add(patience); ; time.Sleep(time.Millisecond) {
		all := r.server.broker.Bookmarks()
		if len(all) == 1 && all[0].State == state && all[0].Lag == lag {
			return
		}
		if time.Now().After(deadline) {
			r.t.Fatalf("the bookmarks are %+v; want %s with a lag of %d", all, state, lag)
		}
	}
}

func (p *peer) publishAndWait(count, bodyBytes int) {
	for range count {
		p.write(publishFrames(nil, bodyBytes))
	}
	p.roundTrip()
}

func TestAReaderSaysWhyItIsBehind(t *testing.T) {
	r := startRig(t)
	publisher, reader := r.connect(), r.connect()
	consume := &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader", Arguments: amqp.Table{}.With("x-single-active-consumer", amqp.Bool(true))}
	reader.call(1, &amqp.BasicQos{PrefetchCount: 3}, &amqp.BasicQosOk{})
	reader.call(1, consume, &amqp.BasicConsumeOk{})
	r.awaitReader(queue.StateCaughtUp, 0)

	standby := r.connect()
	standby.call(1, consume, &amqp.BasicConsumeOk{})
	publisher.publishAndWait(2, 10)
	r.awaitReader(queue.StateUnacknowledged, 2)
	publisher.publishAndWait(3, 10)
	r.awaitReader(queue.StatePrefetchFull, 5)
	states := map[queue.ReaderState]queue.ConsumerInfo{}
	for _, c := range r.server.broker.Consumers() {
		states[c.State] = c
	}
	if c := states[queue.StatePrefetchFull]; c.Unacked != 3 || c.Prefetch != 3 || c.Offset != 4 || c.Lag != 5 || c.User != "guest" || states[queue.StateStandby].Lag != 5 {
		t.Errorf("the consumers are %+v", states)
	}

	// The standby has no prefetch limit, and reads nothing.
	publisher.publishAndWait(200, 10<<10)
	must(t, reader.socket.Close())
	r.awaitReader(queue.StateSlowSocket, 205)
	must(t, standby.socket.Close())
	r.awaitReader(queue.StateAbsent, 205)
}

func TestAReaderBehindABlockedPublishSaysSo(t *testing.T) {
	r := startRig(t)
	p := r.connect()
	p.publishAndWait(1, 100<<10)
	p.call(1, &amqp.BasicConsume{Queue: testStream, ConsumerTag: "reader"}, &amqp.BasicConsumeOk{})
	p.expect(&amqp.BasicDeliver{})
	r.fs.SetCapacity(r.fs.UsedBytes())
	testenv.Eventually(t, "the alarm", r.server.broker.LowOnDisk)
	p.write(publishFrames(nil, 10))
	r.awaitReader(queue.StateBlocked, 1)
	if all := r.server.Connections(); !all[0].Blocked {
		t.Errorf("the connections are %+v", all)
	}
	r.fs.SetCapacity(1 << 30)
	r.awaitReader(queue.StateUnacknowledged, 2)
}

func TestConnectionsAreListedAndClosedWithAReason(t *testing.T) {
	r := startRig(t)
	r.dial(&net.TCPAddr{IP: loopback.IP, Port: 1}).sendLogin() // never finishes its handshake
	p := r.connect()
	p.publishAndWait(3, 1000)
	p.call(2, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	p.call(2, &amqp.ConfirmSelect{}, &amqp.ConfirmSelectOk{})
	p.call(2, &amqp.BasicConsume{Queue: testStream}, &amqp.BasicConsumeOk{})
	for range 3 {
		p.expect(&amqp.BasicDeliver{})
	}

	connections, channels, totals := r.server.Connections(), r.server.Channels(), r.server.Totals()
	if len(connections) != 1 || len(channels) != 2 {
		t.Fatalf("got %+v and %+v", connections, channels)
	}
	c := connections[0]
	if c.User != "guest" || c.VHost != "/" || c.Mechanism != "PLAIN" || c.PeerAddr != loopback.String() || c.Channels != 2 || c.Consumers != 1 || c.ReceivedBytes < 3000 || c.SentBytes < 3000 {
		t.Errorf("the connection is %+v", c)
	}
	if first, second := channels[0], channels[1]; first.Published != 3 || first.Confirm || !second.Confirm || second.Delivered != 3 || second.Unacked != 3 {
		t.Errorf("the channels are %+v", channels)
	}
	if want := (wire.Totals{Connections: 1, Channels: 2, ConnectionsOpened: 1, ReceivedBytes: c.ReceivedBytes, SentBytes: c.SentBytes}); totals != want {
		t.Errorf("the totals are %+v, want %+v", totals, want)
	}

	if r.server.CloseConnection("nobody", "") || !r.server.CloseConnection(c.Name, "maintenance "+strings.Repeat("long ", 100)) {
		t.Fatal("the wrong connection was found")
	}
	var closing amqp.ConnectionClose
	if p.expect(&closing); closing.Code != amqp.ConnectionForced || !strings.Contains(closing.Text, "maintenance") {
		t.Errorf("the client is told %+v", closing)
	}
	if left := r.server.Connections(); len(left) > 0 {
		t.Errorf("%+v is still listed", left)
	}
}
