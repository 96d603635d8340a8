package test

import (
	"testing"
	"time"

	"runnel/amqp"
)

func TestOnlyASilentConnectionMissesItsHeartbeats(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, nil)
	const interval = 2 * time.Second
	tuned := amqp.ConnectionTuneOk{Heartbeat: uint16(interval / time.Second)}
	exempt := b.connectRaw(t)
	beating, publishing := b.connectRawTuned(t, tuned), b.connectRawTuned(t, tuned)
	start := time.Now()
	silent := b.connectRawTuned(t, tuned)

	dropped := make(chan error, 1)
	go func() {
		for {
			if _, err := silent.nextFrame(); err != nil { // a connection.close may come first
				dropped <- err
				return
			}
		}
	}()
	keepAlive := func() {
		beating.write(amqp.AppendHeartbeat(nil))
		publishing.write(publishFrames(s.name, nil, []byte("still here")))
		time.Sleep(interval / 10)
	}
	for len(dropped) == 0 {
		keepAlive()
	}
	if err, silence := <-dropped, time.Since(start); !isHangUp(err) || silence < 2*interval {
		t.Fatalf("got %v after %v of silence, want the socket closed after two intervals", err, silence)
	}
	// The others are older, so by now their time would be up too. Make sure.
	for range 10 {
		keepAlive()
	}

	for name, c := range map[string]*rawClient{"beating": beating, "publishing": publishing} {
		c.roundTrip()
		if c.heartbeats < 2 {
			t.Errorf("the %s connection got %d heartbeats in three intervals", name, c.heartbeats)
		}
	}
	exempt.roundTrip()
	if exempt.heartbeats != 0 {
		t.Errorf("a connection that asked for no heartbeats got %d", exempt.heartbeats)
	}
}
