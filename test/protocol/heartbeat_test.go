package protocol

import (
	"testing"
	"time"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestOnlyASilentConnectionMissesItsHeartbeats(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	const interval = 2 * time.Second
	tuned := amqp.ConnectionTuneOk{Heartbeat: uint16(interval / time.Second)}
	exempt := b.ConnectRaw(t)
	beating, publishing := b.ConnectRawTuned(t, tuned), b.ConnectRawTuned(t, tuned)
	start := time.Now()
	silent := b.ConnectRawTuned(t, tuned)

	dropped := make(chan error, 1)
	go func() {
		for {
			if _, err := silent.NextFrame(); err != nil { // a connection.close may come first
				dropped <- err
				return
			}
		}
	}()
	keepAlive := func() {
		beating.Write(amqp.AppendHeartbeat(nil))
		publishing.Write(harness.PublishFrames(s.Name, nil, []byte("still here")))
		time.Sleep(interval / 10)
	}
	for len(dropped) == 0 {
		keepAlive()
	}
	if err, silence := <-dropped, time.Since(start); !harness.IsHangUp(err) || silence < 2*interval {
		t.Fatalf("got %v after %v of silence, want the socket closed after two intervals", err, silence)
	}
	// The others are older, so by now their time would be up too. Make sure.
	for range 10 {
		keepAlive()
	}

	for name, c := range map[string]*harness.RawClient{"beating": beating, "publishing": publishing} {
		c.RoundTrip()
		if c.Heartbeats < 2 {
			t.Errorf("the %s connection got %d heartbeats in three intervals", name, c.Heartbeats)
		}
	}
	exempt.RoundTrip()
	if exempt.Heartbeats != 0 {
		t.Errorf("a connection that asked for no heartbeats got %d", exempt.Heartbeats)
	}
}
