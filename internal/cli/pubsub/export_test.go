package pubsub

import (
	"testing"

	"runnel/internal/link/client"
)

func FuzzExportLine(f *testing.F) {
	f.Add(`{"offset":1,"time":"","exchange":"x","routing_key":"k","timestamp":5,"user_id":"u","headers":{"CC":["a"],"b":{"base64":"/w=="}},"body":""}`)
	f.Add(`{"routing_key":null,"headers":null,"body_base64":""}`)
	f.Fuzz(func(t *testing.T, line string) {
		r := exportReader{key: new("q"), isQueue: func(name string) (bool, error) { return len(name) == 2, nil }}
		m, err := r.read([]byte(line))
		if err != nil {
			return
		}
		_, hasCopies := m.Headers["CC"]
		if err := m.Headers.Validate(); err != nil || m.Exchange != "" || hasCopies || len(m.RoutingKey) == 2 || len(m.RoutingKey) > client.MaxNameBytes {
			t.Errorf("%+v cannot be sent, or would reach another queue (%v)", m, err)
		}
	})
}
