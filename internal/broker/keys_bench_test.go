package broker

import (
	"fmt"
	"log/slog"
	"math/rand/v2"
	"runtime"
	"strconv"
	"syscall"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/filter"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
	"runnel/internal/config"
	"runnel/test/support/vfstest"
)

// keysBench is a broker with one stream, which keeps the last message of each key.
type keysBench struct {
	*testing.B
	options Options
	broker  *Broker
	session *Session
	stream  *Queue
}

func (b *keysBench) open() {
	var err error
	b.broker, err = Open(b.options)
	vfstest.Must(b, err)
	vhost, _ := b.broker.VHost("/")
	b.session = vhost.NewSession()
	arguments := amqp.Table(nil).With(settings.ArgQueueType, amqp.String(settings.TypeStream)).With(settings.ArgKeepLast, amqp.Bool(true))
	b.stream, err = b.session.DeclareQueue(&schema.QueueSpec{Name: "values", Durable: true, Arguments: arguments})
	vfstest.Must(b, err)
	vfstest.Must(b, b.session.Bind(&schema.Binding{Source: "amq.fanout", Destination: "values"}))
}

func sensorKey(dst []byte, n int) []byte {
	return strconv.AppendInt(append(dst[:0], "site.sensor."...), int64(n), 10)
}

func (b *keysBench) publish(count int, keyOf func(i int) int) {
	publisher, pub := b.session.NewPublisher(false), NewPublication("amq.fanout", "", nil, make([]byte, 50))
	keys := make([][]byte, 1000)
	for i := range count {
		at := i % len(keys)
		keys[at] = sensorKey(keys[at], keyOf(i))
		pub.Key = keys[at]
		vfstest.Must(b, publisher.Prepare(pub))
		publisher.Add(pub, nil)
		if at == len(keys)-1 || i == count-1 {
			vfstest.Must(b, publisher.Flush())
		}
	}
}

func cpuTime() int64 {
	var usage syscall.Rusage
	_ = syscall.Getrusage(syscall.RUSAGE_SELF, &usage) // it fails only for another argument
	return usage.Utime.Nano() + usage.Stime.Nano()
}

func liveHeap() float64 {
	var stats runtime.MemStats
	runtime.GC()
	runtime.GC() // for the pools
	runtime.ReadMemStats(&stats)
	return float64(stats.HeapAlloc)
}

// The costs should follow the keys, and not the messages.
func BenchmarkKeepLast(b *testing.B) {
	for _, size := range []struct{ keys, messages int }{{100_000, 1_000_000}, {100_000, 10_000_000}, {1_000_000, 10_000_000}} {
		b.Run(fmt.Sprintf("keys=%d/messages=%d", size.keys, size.messages), func(b *testing.B) {
			cfg, rng := config.Default(), rand.New(rand.NewPCG(1, 0))
			cfg.DataDir = b.TempDir()
			k := &keysBench{B: b, options: Options{Config: cfg, Logger: slog.New(slog.DiscardHandler)}}
			anyKey := func(int) int { return rng.IntN(size.keys) }
			k.open()
			defer func() { vfstest.Must(b, k.broker.Close()) }()
			empty := liveHeap()
			k.publish(size.keys, func(i int) int { return i })
			k.publish(size.messages-size.keys, anyKey)
			run := func(name string, loop func(b *testing.B)) {
				b.Run(name, func(inner *testing.B) {
					k.B = inner
					defer func() { k.B = b }()
					before := cpuTime()
					loop(inner)
					inner.ReportMetric(float64(cpuTime()-before)/float64(inner.N), "cpu-ns/op")
				})
			}
			run("current", func(b *testing.B) {
				for b.Loop() {
					count := 0
					vfstest.Must(b, k.stream.EachCurrent(nil, func(*queue.StoredMessage) bool { count++; return true }))
					if count != size.keys {
						b.Fatalf("got %d values", count)
					}
				}
			})
			pattern, _ := filter.ParseKeys(amqp.String("site.*.77"), 1)
			// The first reads all keys, as "current" does.
			vfstest.Must(b, k.stream.EachCurrent(pattern, func(*queue.StoredMessage) bool { return true }))
			run("pattern", func(b *testing.B) {
				for b.Loop() {
					vfstest.Must(b, k.stream.EachCurrent(pattern, func(*queue.StoredMessage) bool { return true }))
				}
			})
			run("one", func(b *testing.B) {
				for b.Loop() {
					if found, err := k.stream.Current(sensorKey(nil, anyKey(0))); found == nil {
						b.Fatal("no value:", err)
					}
				}
			})
			run("restart", func(b *testing.B) {
				for b.Loop() {
					vfstest.Must(b, k.broker.Close())
					k.open()
				}
				b.ReportMetric((liveHeap()-empty)/float64(size.keys), "heap-B/key")
			})
			run("publish", func(b *testing.B) {
				b.ReportAllocs()
				k.publish(b.N, anyKey)
			})
		})
	}
}
