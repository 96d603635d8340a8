package bench

import (
	"log/slog"
	"net"
	"strconv"
	"strings"
	"testing"

	library "github.com/rabbitmq/amqp091-go"

	"runnel/internal/bench/load"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
	"runnel/test/support/vfstest"
)

func openBroker(b *testing.B, settings config.Config) *broker.Broker {
	b.Helper()
	opened, err := broker.Open(broker.Options{Config: settings, Logger: slog.New(slog.DiscardHandler)})
	if err != nil {
		b.Fatal(err)
	}
	b.Cleanup(func() {
		if err := opened.Close(); err != nil {
			b.Error(err)
		}
	})
	return opened
}

func defaultSettings(b *testing.B) config.Config {
	settings := config.Default()
	settings.DataDir = b.TempDir()
	return settings
}

// serve runs a broker with default settings on loopback, and returns its URL.
func serve(b *testing.B) string {
	b.Helper()
	settings := defaultSettings(b)
	s := amqp091.New(openBroker(b, settings), amqp091.Options{Config: settings, Logger: slog.New(slog.DiscardHandler)})
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		b.Fatal(err)
	}
	go func() { _ = wire.Accept(listener, slog.Default(), s.Take) }() // it ends only when closed
	b.Cleanup(func() {
		listener.Close()
		s.Shutdown()
	})
	return "amqp://guest:guest@" + listener.Addr().String()
}

// BenchmarkBroker runs the load generator's workloads over loopback. The client
// is in the same process, so allocations and profiles include it.
func BenchmarkBroker(b *testing.B) {
	for _, workload := range []string{
		"publish-varied", "replay-varied", "publish-varied-x100",
		"publish-16", "publish-1k", "publish-64k", "publish-x100", "latency-confirm",
		"replay-16", "replay-16-tracked", "replay-1k", "replay-64k", "prefetch-1", "classic-16",
	} {
		b.Run(workload, func(b *testing.B) {
			result, err := load.Run(b.Context(), load.Target{URL: serve(b)}, workload, b.N)
			if err != nil {
				b.Fatal(err)
			}
			// This leaves out filling the stream that a replay reads.
			b.ReportMetric(float64(result.Elapsed.Nanoseconds())/float64(result.Operations), "ns/op")
		})
	}
}

// BenchmarkTopicRouting shows that bindings that do not match cost nothing.
func BenchmarkTopicRouting(b *testing.B) {
	for _, bindings := range []int{10, 10_000} {
		b.Run(strconv.Itoa(bindings), func(b *testing.B) {
			vhost, _ := openBroker(b, defaultSettings(b)).VHost("/")
			session := vhost.NewSession()
			defer session.Close()
			if _, err := session.DeclareQueue(&schema.QueueSpec{Name: "q"}); err != nil {
				b.Fatal(err)
			}
			patterns := [...]string{"site.N.*.temperature", "site.N.#", "#.N.humidity", "*.N.boiler.*"}
			for i := range bindings {
				pattern := strings.Replace(patterns[i%len(patterns)], "N", strconv.Itoa(i), 1)
				if err := session.Bind(&schema.Binding{Source: "amq.topic", Destination: "q", RoutingKey: pattern}); err != nil {
					b.Fatal(err)
				}
			}
			// Keys take turns, since a message like the last is not routed again.
			publisher := session.NewPublisher(false)
			pubs := [...]*broker.Publication{
				broker.NewPublication("amq.topic", "site.4.boiler.temperature", nil, nil),
				broker.NewPublication("amq.topic", "site.4.cellar.temperature", nil, nil),
			}
			for i := 0; b.Loop(); i++ {
				pub := pubs[i%len(pubs)]
				if err := publisher.Prepare(pub); err != nil || len(pub.Queues) != 1 {
					b.Fatalf("routed to %d queues: %v", len(pub.Queues), err)
				}
			}
		})
	}
}

// Each round opens and closes a connection with a channel, or only a channel, beside so many others.
func BenchmarkOpenAndClose(b *testing.B) {
	for _, count := range []int{200, 2000} {
		url := serve(b)
		dial := func(b *testing.B) *library.Connection {
			conn, err := library.Dial(url)
			vfstest.Must(b, err)
			_, err = conn.Channel()
			vfstest.Must(b, err)
			return conn
		}
		crowded := dial(b)
		for range count {
			conn := dial(b)
			b.Cleanup(func() { conn.Close() })
			_, err := crowded.Channel()
			vfstest.Must(b, err)
		}
		b.Run("connections="+strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				vfstest.Must(b, dial(b).Close())
			}
		})
		b.Run("channels="+strconv.Itoa(count), func(b *testing.B) {
			for b.Loop() {
				channel, err := crowded.Channel()
				vfstest.Must(b, err)
				vfstest.Must(b, channel.Close())
			}
		})
		vfstest.Must(b, crowded.Close())
	}
}

func BenchmarkMakeAndDeleteAVirtualHost(b *testing.B) {
	for _, count := range []int{100, 1000} {
		b.Run(strconv.Itoa(count), func(b *testing.B) {
			opened := openBroker(b, defaultSettings(b))
			put := func(name string) {
				_, err := opened.PutVHost(schema.VHost{Name: name})
				vfstest.Must(b, err)
			}
			for i := range count - 2 {
				put(strconv.Itoa(i))
			}
			for b.Loop() {
				put("brief")
				vfstest.Must(b, opened.DeleteVHost("brief"))
			}
		})
	}
}
