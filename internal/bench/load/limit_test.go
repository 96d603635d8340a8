package load

import (
	"math"
	"testing"

	"runnel/internal/bench/box"
	"runnel/internal/bench/private"
	"runnel/internal/config"
)

func TestSharesOfTheLimit(t *testing.T) {
	m := &machine{Box: box.Box{SyncMicroseconds: 380, RoundTripMicroseconds: 20, DiskBytesPerSecond: 100 << 20, LoopbackBytesPerSecond: 1 << 30}}
	synced := &broker{Target: Target{PID: 1}, main: &port{}}
	interval := &broker{Target: Target{Private: &private.Broker{Sync: config.SyncInterval}}, main: &port{}}
	for _, c := range []struct {
		workload string
		broker   *broker
		main     Metric
		want     Limit
	}{
		{"latency-confirm", synced, Metric{"latency_p50", "us", 800}, Limit{"sync + round trip", 400, 0.5}},
		{"latency-confirm", interval, Metric{"latency_p50", "us", 80}, Limit{"round trip", 20, 0.25}},
		{"publish-64k", synced, Metric{"rate", "msg/s", 1200}, Limit{"the disk", 1600, 0.75}},
		{"replay-64k", synced, Metric{"rate", "msg/s", 4096}, Limit{"loopback", 16384, 0.25}},
		{"prefetch-10", synced, Metric{"rate", "msg/s", 50_000}, Limit{"round trip", 500_000, 0.1}},
		{"declare", interval, Metric{"rate", "streams/s", 1250}, Limit{"sync + round trip", 2500, 0.5}},
		{"stored-16", synced, Metric{"stored", "B/msg", 20}, Limit{"the payload", 16, 0.8}},
		{"latency-confirm", &broker{}, Metric{"latency_p50", "us", 800}, Limit{}}, // on another machine
	} {
		selected, _ := Select([]string{c.workload})
		o := Outcome{Status: Measured}
		o.add([]Metric{c.main})
		err := m.setLimit(t.Context(), selected[0], c.broker, &o)
		var got Limit
		if o.Figures[0].Limit != nil {
			got = *o.Figures[0].Limit
		}
		got.Share = math.Round(got.Share*1000) / 1000
		if err != nil || got != c.want {
			t.Errorf("%s: got %+v, %v; want %+v", c.workload, got, err, c.want)
		}
	}
}
