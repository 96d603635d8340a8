//go:build soak

package soak

import (
	"context"
	"flag"
	"fmt"
	"syscall"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	// sampleInterval shares no period with the load, so that samples fall on all its phases.
	sampleInterval = 977 * time.Millisecond
	tableRows      = 15
)

var duration = flag.Duration("duration", 30*time.Minute, "how long the load runs; much less than the default leaves windows so noisy that a sound broker may fail")

var samplesDir = flag.String("samples", "", "a folder in which to leave each broker's samples, as JSON")

func TestMain(m *testing.M) { harness.Main(m) }

func TestSoak(t *testing.T) {
	s := newSite(t)
	before := s.awaitIdle(t)

	soak, fail := context.WithCancelCause(t.Context())
	defer fail(nil)
	consumers, traffic := &load{fail: fail}, &load{fail: fail}
	s.startConsumers(consumers)
	lasting := s.startTraffic(t, traffic)
	lastingMQTT := s.devices.startTraffic(t, traffic)
	histories := watch(soak, t, s.brokers())

	testenv.Must(t, traffic.stop(soak))
	consumers.every(0, "the return of the absent session", s.devices.absent.visit)
	testenv.Eventually(t, "every confirmed message to arrive", func() bool {
		testenv.Must(t, context.Cause(soak))
		return s.missing() == 0
	})
	testenv.Must(t, consumers.stop(soak))
	for _, c := range lasting {
		testenv.Must(t, c.conn.Close())
	}
	for _, c := range lastingMQTT {
		testenv.Must(t, c.reset())
	}

	for _, h := range histories {
		h.save(t)
		h.expectLevel(t)
	}
	s.expectFollowed(t, histories[0])
	fmt.Println()
	s.tally.print()
	s.expectExercised(t)
	s.printCosts(t)
	for _, b := range s.brokers() {
		b.expectBackAt(t, before[b])
	}
}

// watch samples the brokers for the length of the soak, and prints how the first fares.
func watch(soak context.Context, t *testing.T, brokers []*broker) (histories []*history) {
	for _, b := range brokers {
		histories = append(histories, newHistory(b))
	}
	samples := int(*duration / sampleInterval)
	perRow := max(1, samples/tableRows)
	histories[0].printHeading()
	started := time.Now()
	for taken := 1; taken <= samples; taken++ {
		time.Sleep(time.Until(started.Add(time.Duration(taken) * sampleInterval)))
		testenv.Must(t, context.Cause(soak))
		for _, h := range histories {
			h.record(t)
		}
		if taken%perRow == 0 {
			histories[0].printLatest(time.Since(started).Round(time.Second).String(), perRow)
		}
	}
	return histories
}

// awaitIdle returns the brokers as they are with no client but the uplink.
func (s *site) awaitIdle(t *testing.T) map[*broker]sample {
	samples := map[*broker]sample{}
	testenv.Eventually(t, "the follower to be in sync, and the uplink to be the only client", func() bool {
		for _, b := range s.brokers() {
			samples[b] = b.sample(t)
		}
		edge, centre := samples[s.edge].metrics, samples[s.centre].metrics
		return edge.whole(`runnel_uplink_up{uplink="centre",vhost="/",queue="meters"}`) == 1 && samples[s.edge].isFollowed() &&
			edge.whole("runnel_connections") == 0 && edge.whole("runnel_mqtt_clients") == 0 && centre.whole("runnel_connections") == 1
	})
	return samples
}

// expectFollowed lets a busy machine drop the follower for a moment, but no more.
func (s *site) expectFollowed(t *testing.T, edge *history) {
	fmt.Printf("\nThe follower was out of sync in %d of %d samples.\n", edge.alone, edge.samples)
	if edge.alone*100 > edge.samples {
		t.Error("the follower was out of sync for more than 1% of the time")
	}
	testenv.Eventually(t, "the follower to be in sync", func() bool { return s.edge.sample(t).isFollowed() })
}

// expectBackAt catches what leaks too seldom to show as a trend.
func (b *broker) expectBackAt(t *testing.T, before sample) {
	var excess []string
	defer func() {
		if len(excess) > 0 {
			t.Errorf("after its clients have left, %s has %q", b.name, excess)
		}
	}()
	testenv.Eventually(t, b.name+" to be as it began", func() bool {
		httpClient.CloseIdleConnections()
		now := b.sample(t)
		excess = nil
		note := func(name string, more int64) {
			if more > 0 {
				excess = append(excess, fmt.Sprint(more, " more ", name))
			}
		}
		note("sockets", now.sockets-before.sockets)
		note("goroutines", now.runtime.Goroutines-before.runtime.Goroutines)
		for _, name := range []string{
			"runnel_connections", "runnel_channels", "runnel_consumers", "runnel_queues", "runnel_streams",
			"runnel_mqtt_clients", "runnel_mqtt_sessions", "runnel_mqtt_subscriptions", "runnel_mqtt_backlog",
		} {
			note(name, now.metrics.whole(name)-before.metrics.whole(name))
		}
		return len(excess) == 0
	})
}

// expectExercised shows that the load reached what it was meant to.
func (s *site) expectExercised(t *testing.T) {
	metrics := s.edge.sample(t).metrics
	for _, name := range []string{
		"runnel_published_total", "runnel_published_bytes_total", "runnel_delivered_total", "runnel_delivered_bytes_total",
		"runnel_redelivered_total", "runnel_rejected_total", "runnel_repeats_total", "runnel_compressed_segments_total",
		`runnel_stream_first_offset{vhost="/",stream="readings"}`,
		`runnel_stream_first_offset{vhost="/",stream="images"}`,
		`runnel_stream_first_offset{vhost="/",stream="meters"}`,
		"runnel_mqtt_delivered_total", "runnel_mqtt_sessions", "runnel_mqtt_subscriptions", "runnel_mqtt_retained",
	} {
		fmt.Printf("%12d  %s\n", metrics.whole(name), name)
		if metrics.whole(name) <= 1 {
			t.Errorf("%s has not moved", name)
		}
	}
}

func (s *site) printCosts(t *testing.T) {
	var usage syscall.Rusage
	testenv.Must(t, syscall.Getrusage(syscall.RUSAGE_SELF, &usage))
	percent := func(seconds float64) float64 { return 100 * seconds / duration.Seconds() }
	fmt.Printf("\nThe clients took %.1f%% of one core.\n", percent(time.Duration(usage.Utime.Nano()+usage.Stime.Nano()).Seconds()))
	for _, b := range s.brokers() {
		now := b.sample(t)
		fmt.Printf("The %s took %.1f%%, and had at most %d KiB resident.\n", b.name, percent(now.metrics["process_cpu_seconds_total"]), now.status.whole("VmHWM:"))
	}
}
