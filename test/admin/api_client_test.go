package admin

import (
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"slices"
	"strconv"
	"strings"
	"testing"

	rabbithole "github.com/michaelklishin/rabbit-hole/v3"
	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// These tests drive the HTTP API with rabbit-hole, a client written for RabbitMQ.

func apiClient(t *testing.T, b *harness.Broker, user, password string) *rabbithole.Client {
	t.Helper()
	client, err := rabbithole.NewClient("http://"+b.HTTPAddr, user, password)
	must(t, err)
	return client
}

// apiExpecting returns a check for the result of a change.
func apiExpecting(t *testing.T, status int) func(*http.Response, error) {
	return func(response *http.Response, err error) {
		t.Helper()
		if refusal, ok := errors.AsType[rabbithole.ErrorResponse](err); ok && refusal.StatusCode == status {
			return
		}
		must(t, err)
		response.Body.Close()
		if response.StatusCode != status {
			t.Fatalf("%s %s: got %d, want %d", response.Request.Method, response.Request.URL, response.StatusCode, status)
		}
	}
}

// apiValue takes the result of a read. A test that has no value cannot go on.
func apiValue[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

// apiExpectFields compares values as they print.
func apiExpectFields(t *testing.T, want string, values ...any) {
	t.Helper()
	if got := strings.TrimSuffix(fmt.Sprintln(values...), "\n"); got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}

//nolint:bodyclose // apiExpecting closes them
func TestAPIClientSetsUpAVHostThatAMQPClientsThenUse(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	const vhost, queue = "plant/north", "mätare/1"
	api := apiClient(t, b, "guest", "guest")
	created, done := apiExpecting(t, 201), apiExpecting(t, 204)
	created(api.PutVhost(vhost, rabbithole.VhostSettings{Description: "North", Tags: []string{"edge", "prod"}}))
	created(api.PutUser("sensor", rabbithole.UserSettings{
		PasswordHash: rabbithole.Base64EncodedSaltedPasswordHashSHA512("secret"), HashingAlgorithm: rabbithole.HashingAlgorithmSHA512,
	}))
	created(api.PutUser("ops", rabbithole.UserSettings{Password: "other", Tags: []string{"monitoring"}}))
	created(api.UpdatePermissionsIn(vhost, "sensor", rabbithole.Permissions{Write: "^readings$"}))
	created(api.UpdateTopicPermissionsIn(vhost, "sensor", rabbithole.TopicPermissions{Exchange: "amq.topic", Write: "^a"}))
	apiExpectFields(t, "[{sensor plant/north amq.topic ^a }]", apiValue(api.GetTopicPermissionsIn(vhost, "sensor")))
	done(api.DeleteTopicPermissionsIn(vhost, "sensor", "amq.topic"))
	created(api.DeclareExchange(vhost, "readings", rabbithole.ExchangeSettings{Type: "topic", Durable: true}))
	settings := rabbithole.QueueSettings{Type: "stream", Durable: true, Arguments: map[string]any{"x-max-length-bytes": 2e10}}
	created(api.DeclareQueue(vhost, queue, settings))
	done(api.DeclareQueue(vhost, queue, settings))
	apiExpecting(t, 400)(api.DeclareQueue(vhost, queue, rabbithole.QueueSettings{Durable: true}))
	created(api.DeclareBinding(vhost, rabbithole.BindingInfo{Source: "readings", Destination: queue, DestinationType: "queue", RoutingKey: "meter.#"}))
	created(api.DeclareBinding(vhost, rabbithole.BindingInfo{
		Source: "amq.headers", Destination: "readings", DestinationType: "exchange", Arguments: map[string]any{"kind": "meter"},
	}))
	routed := apiValue(api.PublishToExchange(vhost, "readings", rabbithole.PublishOptions{RoutingKey: "meter.1", Payload: "1", PayloadEncoding: "string"})).Routed

	b.KillAndRestart()
	api = apiClient(t, b, "guest", "guest")
	sensor, err := amqp091.Dial("amqp://sensor:secret@" + b.AMQPAddr + "/" + url.PathEscape(vhost))
	must(t, err)
	defer sensor.Close()
	channel := apiValue(sensor.Channel())
	must(t, channel.Confirm(false))
	confirmed := apiValue(channel.PublishWithDeferredConfirm("readings", "meter.2", true, false, amqp091.Publishing{})).Wait()

	ops := apiClient(t, b, "ops", "other")
	q, host := apiValue(ops.GetQueue(vhost, queue)), apiValue(ops.GetVhost(vhost))
	apiExpectFields(t, "true true stream true 2 1 2e+10", routed, confirmed, q.Type, q.Durable, q.Messages, q.MessageStats.Publish, q.Arguments["x-max-length-bytes"])
	apiExpectFields(t, "North [edge prod] 2", host.Description, host.Tags, host.Messages)
	apiExpectFields(t, "ops [monitoring]", apiValue(ops.Whoami()).Name, apiValue(api.GetUser("ops")).Tags)
	apiExpectFields(t, "topic 7 3 3", apiValue(ops.GetExchange(vhost, "readings")).Type, len(apiValue(ops.ListExchangesIn(vhost))),
		len(apiValue(api.ListUsers())), len(apiValue(api.ListPermissions())))
	apiExpectFields(t, "[{sensor plant/north  ^readings$ }]", apiValue(api.ListPermissionsOf("sensor")))
	apiExpecting(t, 403)(ops.DeleteQueue(vhost, queue))

	apiExpectFields(t, "3 2 1 1", len(apiValue(api.ListBindings())), len(apiValue(api.ListQueueBindings(vhost, queue))),
		len(apiValue(api.ListExchangeBindingsWithSource(vhost, "readings"))), len(apiValue(api.ListExchangeBindingsWithDestination(vhost, "readings"))))
	for _, binding := range apiValue(api.ListBindingsIn(vhost))[1:] {
		done(api.DeleteBinding(vhost, binding))
	}
	apiExpectFields(t, "[]", apiValue(api.ListQueueBindingsBetween(vhost, "readings", queue)))
	apiExpecting(t, 400)(api.DeleteQueue(vhost, queue, rabbithole.QueueDeleteOptions{IfEmpty: true}))
	done(api.PurgeQueue(vhost, queue))
	done(api.DeleteQueue(vhost, queue, rabbithole.QueueDeleteOptions{IfEmpty: true}))
	done(api.DeleteExchange(vhost, "readings"))
	done(api.ClearPermissionsIn(vhost, "sensor"))
	eventually(t, "the connection without a permission to close", sensor.IsClosed)
	done(api.DeleteUser("sensor"))
	done(api.DeleteVhost(vhost))
	apiExpecting(t, 404)(api.DeleteVhost(vhost))
	apiExpectFields(t, "1 []", len(apiValue(api.ListVhosts())), apiValue(api.ListQueues()))
}

//nolint:bodyclose // apiExpecting closes them
func TestAPIClientSeesConnectionsAndClosesOne(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	api := apiClient(t, b, "guest", "guest")
	connection, err := amqp091.DialConfig(b.URL(), amqp091.Config{Properties: amqp091.Table{"connection_name": "billing"}})
	must(t, err)
	defer connection.Close()
	closed := connection.NotifyClose(make(chan *amqp091.Error, 1))
	channel := apiValue(connection.Channel())
	apiValue(channel.QueueDeclare("jobs", true, false, false, false, nil))
	must(t, channel.Qos(2, 0, false))
	must(t, channel.Confirm(false))
	for range 5 {
		apiValue(channel.PublishWithDeferredConfirm("", "jobs", false, false, amqp091.Publishing{})).Wait()
	}
	deliveries := apiValue(channel.Consume("jobs", "worker", false, false, false, false, nil))
	testenv.Receive(t, "a delivery", deliveries)
	testenv.Receive(t, "a delivery", deliveries)

	var overview *rabbithole.Overview
	eventually(t, "the deliveries to be counted", func() bool {
		overview = apiValue(api.Overview())
		return overview.MessageStats.DeliverGet == 2
	})
	totals := overview.QueueTotals
	apiExpectFields(t, "{1 1 6 1 1} 5 3 2 5", overview.ObjectTotals, totals.Messages, totals.MessagesReady, totals.MessagesUnacknowledged, overview.MessageStats.Publish)
	if !slices.ContainsFunc(overview.Listeners, func(l rabbithole.Listener) bool {
		return l.Protocol == "amqp" && l.IpAddress+":"+strconv.Itoa(int(l.Port)) == b.AMQPAddr
	}) {
		t.Errorf("the listeners are %v", overview.Listeners)
	}
	node, health := apiValue(api.GetNode(overview.Node)), apiValue(api.HealthCheckAlarms())
	apiExpectFields(t, fmt.Sprint(b.Cmd.Process.Pid, " true true"), node.OsPid, node.MemUsed > 0, health.Ok())

	c := apiValue(api.GetConnection(apiValue(api.ListConnections())[0].Name))
	apiExpectFields(t, connection.LocalAddr().String()+" guest / running 1 billing true",
		c.PeerHost+":"+strconv.Itoa(int(c.PeerPort)), c.User, c.Vhost, c.State, c.Channels, c.ClientProperties["connection_name"], c.RecvOct > 0)
	ch := apiValue(api.GetChannel(apiValue(api.ListChannels())[0].Name))
	apiExpectFields(t, c.Name+" 1 2 2 1 true", ch.ConnectionDetails.Name, ch.Number, ch.PrefetchCount, ch.UnacknowledgedMessageCount, ch.ConsumerCount, ch.UsesPublisherConfirms)
	consumer := apiValue(api.ListConsumersIn("/"))[0]
	apiExpectFields(t, "worker {jobs /} true 2 "+ch.Name, consumer.ConsumerTag, consumer.Queue, consumer.AcknowledgementMode, consumer.PrefetchCount, consumer.ChannelDetails.Name)
	apiExpectFields(t, "worker 1 0 1", (*apiValue(api.GetQueue("/", "jobs")).ConsumerDetails)[0].ConsumerTag,
		len(apiValue(api.ListConnectionsOfUser("guest"))), len(apiValue(api.ListConnectionsOfUser("other"))),
		apiValue(api.PagedListQueuesWithParameters(url.Values{"page": {"1"}})).TotalCount)

	apiExpecting(t, 204)(api.CloseConnection(c.Name))
	if code := testenv.Receive(t, "the connection to close", closed).Code; code != amqp091.ConnectionForced {
		t.Errorf("it closed with %d", code)
	}
	eventually(t, "its messages to come back", func() bool { return apiValue(api.GetQueue("/", "jobs")).MessagesReady == 5 })
}

//nolint:bodyclose // apiExpecting closes them
func TestAPIClientCopiesAVHostsDefinitions(t *testing.T) {
	t.Parallel()
	from, to := apiClient(t, harness.StartBroker(t), "guest", "guest"), apiClient(t, harness.StartBroker(t), "guest", "guest")
	created := apiExpecting(t, 201)
	created(from.DeclareQueue("/", "jobs", rabbithole.QueueSettings{Type: "quorum", Durable: true}))
	created(from.DeclareBinding("/", rabbithole.BindingInfo{Source: "amq.topic", Destination: "jobs", DestinationType: "queue", RoutingKey: "#"}))
	apiExpectFields(t, "1", len(*apiValue(from.ListDefinitions()).Users))
	apiExpecting(t, 200)(to.UploadVhostDefinitions(apiValue(from.ListVhostDefinitions("/")), "/"))
	apiExpectFields(t, "quorum 2", apiValue(to.GetQueue("/", "jobs")).Type, len(apiValue(to.ListQueueBindings("/", "jobs"))))
}
