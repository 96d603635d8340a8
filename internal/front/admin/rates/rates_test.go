package rates

import (
	"log/slog"
	"testing"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/front/wire"
	"runnel/test/support/memfs"
)

func TestRatesAverageSinceTheLastRequest(t *testing.T) {
	var all Sampler
	start := time.Now()
	for _, step := range []struct {
		after time.Duration
		value int64
		want  float64
	}{{10 * time.Second, 50, 5}, {10100 * time.Millisecond, 90, 5}, {12 * time.Second, 250, 100}, {14 * time.Second, 250, 0}} {
		if got := all.Of(Key{Kind: "a"}, step.value, start, start.Add(step.after)).Rate; got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}

func TestALevelsRateFallsToo(t *testing.T) {
	var all Sampler
	start := time.Now()
	for i, step := range []struct {
		value int64
		want  float64
	}{{500, 0}, {520, 10}, {20, -250}, {0, -10}} {
		if got := all.OfLevel(Key{Kind: "a"}, step.value, start.Add(time.Duration(i)*2*time.Second)).Rate; got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}

func TestRatesAreForgottenWithWhatTheyCount(t *testing.T) {
	cfg := config.Default()
	cfg.DataDir = "/data"
	b, err := broker.Open(broker.Options{Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: memfs.New()})
	if err != nil {
		t.Fatal(err)
	}
	defer b.Close()
	v, _ := b.VHost("/")
	session := v.NewAdministratorSession("guest")
	defer session.Close()
	if _, err := session.DeclareQueue(&schema.QueueSpec{Name: "q"}); err != nil {
		t.Fatal(err)
	}
	connections := func() []wire.ConnectionInfo { return []wire.ConnectionInfo{{Name: "open"}} }
	exists := map[Key]bool{
		{}:                                   true, // the whole broker
		{VHost: "/", Name: "q"}:              true,
		{VHost: "/", Name: "deleted"}:        false,
		{VHost: "deleted", Name: "q"}:        false,
		{Name: "open", OfConnection: true}:   true,
		{Name: "closed", OfConnection: true}: false,
	}
	var all Sampler
	now := time.Now()
	for key := range exists {
		all.Of(key, 1, now.Add(-time.Minute), now)
	}
	all.Sweep(b, connections, now)
	for key, want := range exists {
		if _, kept := all.samples[key]; kept != want {
			t.Errorf("%+v: kept is %v", key, kept)
		}
	}
	all.Sweep(b, connections, now.Add(2*sampleLifetime))
	if len(all.samples) > 0 {
		t.Errorf("nobody has asked for %v", all.samples)
	}
}
