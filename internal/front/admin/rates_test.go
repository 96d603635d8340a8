package admin

import (
	"net"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"
)

func TestRatesAverageSinceTheLastRequest(t *testing.T) {
	var all rates
	start := time.Now()
	for _, step := range []struct {
		after time.Duration
		value int64
		want  float64
	}{{10 * time.Second, 50, 5}, {10100 * time.Millisecond, 90, 5}, {12 * time.Second, 250, 100}, {14 * time.Second, 250, 0}} {
		if got := all.of(counter{kind: "a"}, step.value, start, start.Add(step.after)).Rate; got != step.want {
			t.Errorf("%+v: got %v", step, got)
		}
	}
}

// connect returns a connection that has had some traffic.
func (r *rig) connect() *amqp091.Connection {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	go func() { _ = r.backend.Server.Serve(listener) }()
	r.Cleanup(r.backend.Server.Shutdown)
	conn, err := amqp091.Dial("amqp://" + listener.Addr().String())
	r.must(err)
	_, err = conn.Channel()
	r.must(err)
	return conn
}

func TestRatesAreForgottenWithWhatTheyCount(t *testing.T) {
	r := newRig(t)
	expectSamples := func(want int) {
		t.Helper()
		r.rates.sweptAt = time.Time{}
		if r.send("GET /healthz", "").expect(200); len(r.rates.samples) != want {
			t.Fatalf("got the samples %v, want %d", r.rates.samples, want)
		}
	}
	conn := r.connect()
	r.send("PUT /api/vhosts/v", "").expect(201)
	for _, vhost := range []string{"%2F", "v"} {
		r.send("PUT /api/queues/"+vhost+"/q", "").expect(201)
		r.send("POST /api/exchanges/"+vhost+"/amq.default/publish", `{"routing_key":"q","payload":""}`).expect(200)
	}
	for _, list := range []string{"overview", "queues", "connections"} {
		r.send("GET /api/"+list, "").expect(200)
	}
	expectSamples(5) // the broker, two queues, and the connection both ways

	r.must(conn.Close())
	expectSamples(3)
	r.send("DELETE /api/queues/%2F/q", "").expect(204)
	expectSamples(2)
	r.send("DELETE /api/vhosts/v", "").expect(204)
	expectSamples(1)
	if r.rates.sweep(&r.backend, time.Now().Add(2*sampleLifetime)); len(r.rates.samples) > 0 {
		t.Errorf("nobody has asked for %v", r.rates.samples)
	}
}
