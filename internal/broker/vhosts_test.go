package broker

import (
	"log/slog"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"

	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/storage/definitions"
	"runnel/test/support/memfs"
)

// tenancy is a broker in memory.
type tenancy struct {
	*Broker
	t   *testing.T
	log *strings.Builder
}

func openTenancy(t *testing.T, fs *memfs.FS) tenancy {
	t.Helper()
	cfg, log := config.Default(), new(strings.Builder)
	cfg.DataDir = "/data"
	b, err := Open(Options{Config: cfg, Logger: slog.New(slog.NewTextHandler(log, nil)), FS: fs})
	n := tenancy{b, t, log}
	n.check(nil, err)
	t.Cleanup(func() { b.Close() })
	return n
}

func (n tenancy) check(_ any, err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

// furnish makes a virtual host with one of everything.
func (n tenancy) furnish(vhost string) {
	n.t.Helper()
	n.check(n.PutVHost(schema.VHost{Name: vhost, Description: "furnished"}))
	n.check(n.PutPermission(access.Permission{User: access.Guest, VHost: vhost, Configure: ".*", Write: ".*", Read: ".*"}))
	s, err := n.Connect(access.Guest, vhost, nil)
	n.check(nil, err)
	n.check(s.DeclareQueue(&schema.QueueSpec{Name: "q", Durable: true}))
	n.check(nil, s.DeclareExchange(&schema.ExchangeSpec{Name: "x", Type: "topic", Durable: true}))
	n.check(nil, s.Bind(&schema.Binding{Source: "x", Destination: "q"}))
	n.check(nil, s.Bind(&schema.Binding{Source: "amq.topic", Destination: "amq.fanout", ToExchange: true}))
}

func (n tenancy) expectContents(vhost string, queues, exchanges, bindings int, permitted bool) {
	n.t.Helper()
	v, exists := n.VHost(vhost)
	if !exists {
		n.t.Fatalf("no vhost %s", vhost)
	}
	got := []int{len(v.queues), len(v.Exchanges()) - len(schema.BuiltInExchanges(v.name)), len(v.Bindings())}
	if _, has := n.Access().Permission(access.Guest, vhost); has != permitted || !slices.Equal(got, []int{queues, exchanges, bindings}) {
		n.t.Fatalf("vhost %s has %v queues, exchanges and bindings; permitted: %v", vhost, got, has)
	}
}

func TestDeletingAVHostSurvivesAPowerCutAtAnyStep(t *testing.T) {
	for _, doomed := range []string{access.DefaultVHost, "doomed"} {
		fs, rng := memfs.New(), rand.New(rand.NewPCG(1, 2))
		n := openTenancy(t, fs)
		n.furnish("kept")
		n.furnish(doomed)
		var mu sync.Mutex
		var cuts []*memfs.FS
		fs.SetHook(func(memfs.Op) error {
			mu.Lock()
			defer mu.Unlock()
			cuts = append(cuts, fs.PowerCut(rng))
			return nil
		})
		n.check(nil, n.DeleteVHost(doomed))
		fs.SetHook(func(memfs.Op) error { return nil })
		if n.catalog.queues != 1 || n.catalog.exchanges != 1 || n.catalog.bindings != 2 {
			t.Errorf("still counting %d queues, %d exchanges, %d bindings", n.catalog.queues, n.catalog.exchanges, n.catalog.bindings)
		}
		if _, exists := openTenancy(t, fs.PowerCut(rng)).VHost(doomed); exists {
			t.Fatalf("vhost %s came back", doomed)
		}
		for _, cut := range cuts {
			after := openTenancy(t, cut)
			if strings.Contains(after.log.String(), "damage") {
				t.Fatal(after.log)
			}
			if _, exists := after.VHost(doomed); exists {
				after.check(nil, after.DeleteVHost(doomed))
			}
			after.check(after.PutVHost(schema.VHost{Name: doomed}))
			after = openTenancy(t, cut.PowerCut(rng))
			after.expectContents(doomed, 0, 0, 0, false)
			after.expectContents("kept", 1, 1, 2, true)
		}
	}
}

func TestDeclaresCannotOutliveTheirVHost(t *testing.T) {
	fs := memfs.New()
	n := openTenancy(t, fs)
	n.furnish("doomed")
	v, _ := n.VHost("doomed")
	var clients sync.WaitGroup
	for client := range 4 {
		clients.Go(func() {
			for s, i := v.NewSession(), 0; ; i++ {
				name := strconv.Itoa(4*i + client)
				_, err := s.DeclareQueue(&schema.QueueSpec{Name: name, Durable: true})
				if s.DeclareExchange(&schema.ExchangeSpec{Name: name, Type: "direct", Durable: true}) != nil && err != nil {
					return
				}
			}
		})
	}
	n.check(nil, n.DeleteVHost("doomed"))
	clients.Wait()
	if after := openTenancy(t, fs.Clone()); len(after.VHosts()) != 1 || n.catalog.queues+n.catalog.exchanges > 0 {
		t.Errorf("%d queues and %d exchanges are left: %s", n.catalog.queues, n.catalog.exchanges, after.log)
	}
}

func TestAVHostWhoseDefinitionIsLostKeepsItsQueues(t *testing.T) {
	fs := memfs.New()
	openTenancy(t, fs).furnish("lost")
	fs = fs.Clone()
	store, _, err := definitions.Open(fs, "/data")
	if err != nil || store.Delete(schema.VHostKey("lost")) != nil || store.Put(definitions.SettingPrefix+"x", []byte("anything")) != nil {
		t.Fatal("cannot edit the definitions")
	}
	for _, wantReports := range []int{1, 0} {
		n := openTenancy(t, fs)
		n.expectContents("lost", 1, 1, 2, true)
		if strings.Count(n.log.String(), "damage found") != wantReports {
			t.Errorf("want %d reports of damage: %s", wantReports, n.log)
		}
		fs = fs.Clone()
	}
}
