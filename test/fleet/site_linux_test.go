package fleet

import (
	"fmt"
	"log/slog"
	"net/url"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/config"
	"runnel/internal/link"
	"runnel/test/support/memfs"
	"runnel/test/support/readings"
)

const password = "a long random password"

// site has the streams "readings", which it pushes, and "commands", which it pulls.
type site struct {
	t       *testing.T
	name    string
	broker  *broker.Broker
	session *broker.Session
	entries []config.Forward
	links   *link.Set
	// sensors give its readings, and expected the same once more.
	sensors, expected *readings.Site
}

func startSite(t *testing.T, seed uint64, name, scheme, addr, caFile string) *site {
	t.Helper()
	up := config.DefaultForward()
	up.URLs, up.CAFile = []config.Secret{config.Secret(fmt.Sprintf("%s://%s:%s@%s", scheme, name, url.PathEscape(password), addr))}, caFile
	down := up
	up.Name, up.Queue, up.Exchange, up.RoutingKeyPrefix = "up", "readings", new("amq.topic"), "readings."+name+"."
	down.Name, down.Direction, down.Queue, down.Exchange, down.RoutingKey = "down", config.Pull, "commands", new(""), new("commands")
	down.Filter = amqp.Table(nil).With("x-stream-routing-key",
		amqp.ArrayValue(amqp.Array(nil).With(amqp.String("commands."+name)).With(amqp.String("commands.all"))))

	s := &site{t: t, name: name, entries: []config.Forward{up, down}, sensors: readings.NewSite(seed), expected: readings.NewSite(seed)}
	disk := memfs.New()
	disk.SetCapacity(256 << 20)
	options := broker.Options{Config: config.Default(), Logger: slog.New(slog.DiscardHandler), FS: disk}
	options.Config.DataDir, options.Config.Site, options.Config.Forward = "/data", name, s.entries
	var err error
	s.broker, err = broker.Open(options)
	must(t, err)
	vhost, _ := s.broker.VHost("/")
	s.session, s.links = vhost.NewSession(), link.NewSet(s.broker, options.Logger)
	t.Cleanup(func() {
		s.links.Close()
		must(t, s.broker.Close())
	})
	for _, stream := range []string{"readings", "commands"} {
		_, err := s.session.DeclareQueue(&schema.QueueSpec{Name: stream, Durable: true, Arguments: amqp.Table(nil).With("x-queue-type", amqp.String("stream"))})
		must(t, err)
	}
	must(t, s.session.Bind(&schema.Binding{Source: "amq.topic", Destination: "readings", RoutingKey: "#"}))
	s.retry()
	return s
}

// retry starts the links, or ends their waits as SIGHUP does.
func (s *site) retry() { s.links.Apply(s.entries) }

func (s *site) measure(count int) {
	s.t.Helper()
	properties := (&amqp.BasicProperties{ContentType: readings.ContentType, DeliveryMode: 2}).Append(nil)
	publisher, confirms := s.session.NewPublisher(true), queue.NewConfirms(nil)
	for range count {
		key, body := s.sensors.Next()
		pub := broker.NewPublication("amq.topic", key, properties, body)
		must(s.t, publisher.Prepare(pub))
		publisher.Add(pub, confirms)
	}
	must(s.t, publisher.Flush())
	if !confirms.AllStored() {
		s.t.Fatalf("%s could not store its readings", s.name)
	}
}

func (s *site) commandStream() *broker.Queue {
	s.t.Helper()
	q, err := s.session.Queue("commands")
	must(s.t, err)
	return q
}

// isInStep reports whether all its readings are confirmed, and it has so many commands.
func (s *site) isInStep(commands int) bool {
	up := s.links.Statuses()[0]
	count, _ := s.commandStream().Counts()
	return up.State == link.Running && up.Lag == 0 && count >= int64(commands)
}

type noWaker struct{}

func (noWaker) Wake() {}

// commands returns the bodies of all that it has.
func (s *site) commands() (bodies []string) {
	s.t.Helper()
	consumer, err := s.commandStream().Consume(&queue.ConsumeOptions{NoAck: true, FileBodyBytes: 1 << 20, Waker: noWaker{}})
	must(s.t, err)
	defer consumer.Close(true)
	for d := consumer.Next(); d != nil; d = consumer.Next() {
		bodies = append(bodies, string(d.Body))
	}
	consumer.Pause()
	return bodies
}

// bytes returns what each of its links has sent and received.
func (s *site) bytes() (up, down int64) {
	statuses := s.links.Statuses()
	return statuses[0].SentBytes + statuses[0].ReceivedBytes, statuses[1].SentBytes + statuses[1].ReceivedBytes
}
