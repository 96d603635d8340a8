package broker

import (
	"fmt"
	"log/slog"
	"testing"

	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

// Each round makes and removes an exchange, a queue and a binding, beside so many of each.
func BenchmarkDeclareBindAndDelete(b *testing.B) {
	for _, count := range []int{2000, 20_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			cfg := config.Default()
			cfg.DataDir = "/data"
			broker, err := Open(Options{Config: cfg, Logger: slog.New(slog.DiscardHandler), FS: memfs.New()})
			vfstest.Must(b, err)
			defer broker.Close()
			vhost, _ := broker.VHost("/")
			s := vhost.NewSession()
			defer s.Close()
			declare := func(name string) {
				vfstest.Must(b, s.DeclareExchange(&schema.ExchangeSpec{Name: name, Type: "direct"}))
				_, err := s.DeclareQueue(&schema.QueueSpec{Name: name})
				vfstest.Must(b, err)
				vfstest.Must(b, s.Bind(&schema.Binding{Source: "amq.fanout", Destination: name}))
			}
			for i := range count {
				declare(fmt.Sprint(i))
			}
			for b.Loop() {
				declare("brief")
				_, err := s.DeleteQueue("brief", false, false)
				vfstest.Must(b, err)
				vfstest.Must(b, s.DeleteExchange("brief", false))
			}
		})
	}
}
