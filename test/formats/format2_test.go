package formats

import (
	"encoding/json"
	"fmt"
	"log/slog"
	"reflect"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/feed"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/schema"
	"runnel/internal/cluster/replica"
	"runnel/internal/config"
	"runnel/internal/link/inbox"
	"runnel/internal/ranges"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/keylog"
	"runnel/internal/storage/vfs"
)

var (
	tracking        = []any{"x-stream-automatic-offset-tracking", true}
	topicPermission = access.TopicPermission{User: sensorPermission.User, VHost: site, Exchange: "amq.topic", Write: `^{username}\.`, Read: "^$"}

	policies = []policy.Spec{
		{VHost: site, Name: "p", Pattern: "^governed$", ApplyTo: policy.ToQueues, Priority: -2, Definition: table("max-length", 7), Dialect: policy.DialectLavinMQ},
		{Operator: true, VHost: site, Name: "p", Pattern: "^governed$", ApplyTo: policy.ToStreams, Definition: table("max-length-bytes", 9000)},
	}
	parameters   = []policy.Parameter{{Name: "cluster_name", Value: `"north"`}, {VHost: site, Component: "notes", Name: "n", Value: `{"a":[1]}`}}
	limitedVHost = schema.VHost{Name: "limited", DefaultQueueType: "quorum", Limits: access.Limits{access.MaxConnections: -1, access.MaxQueues: 3}}
	limitedUser  = access.User{Name: "limited", Limits: access.Limits{access.MaxChannels: 0}}
	pulling      = config.Forward{Name: "down", Queue: "commands"}
	pulled       = inbox.Position{Queue: "commands", Runs: feed.Place{{Run: "ABCDEFGHIJ", Next: 7}}, Last: &inbox.Landmark{Offset: 3, Sum: 99}}
)

const mqttLinkState = `{"client_id":"site7-commands-abcdefgh","site":"site7","filters":["old/#","cmd/#"]}`

var format2Holdings = []holding{
	backlogHolding,
	{
		name: "a bookmark that a close has settled", since: 2,
		secondRun: func(b *box) {
			b.declareStream("printed")
			b.publish("printed", named(10, "a b c")...)
			b.consume("printed", "script", 0, tracking...)
			b.publish("printed", named(10, "d")...)
		},
		check: func(b *box) {
			b.wantBookmarks("printed", "script@4")
			b.consume("printed", "script", 1, tracking...)
			b.wantBookmarks("printed", "script@1")
		},
	},
	{
		name: "a deleted queue with dead letters", since: 2,
		secondRun: func(b *box) {
			b.declare("closed", "x-max-length", 0, "x-overflow", "reject-publish")
			b.declare("deleted", "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "closed")
			b.publish("deleted", named(10, "dead alive")...)
			b.take("deleted", "dead", queue.Rejected)
			b.delete("deleted")
		},
		check: func(b *box) {
			_, err := b.session.Queue("deleted")
			want(b, "clients find no queue", err != nil, true)
			b.delete("closed")
			b.declare("closed")
			b.tick()
			b.wantHeld("closed", "dead")
		},
	},
	{
		name: "the sizes of messages", since: 2,
		secondRun: func(b *box) {
			b.declare("weighed", "x-max-length-bytes", 1<<20+20)
			b.publish("weighed", named(1<<20, "a")...)
			b.publish("weighed", named(10, "b")...)
		},
		check: func(b *box) {
			b.publish("weighed", named(10, "c")...)
			want(b, "the messages at the limit", b.queue("weighed").Info().Messages, 3)
			b.publish("weighed", named(10, "d")...)
			b.wantHeld("weighed", "b c d")
		},
	},
	{
		name: "more producers than a manifest repeats", since: 2,
		thirdRun: func(b *box) {
			b.declareStream("crowded", segmentBytes, 2000, "x-max-length", 1)
			for i := range 50 {
				b.publish("crowded", numbered(fmt.Sprint(i, "#"), 1))
			}
		},
		check: func(b *box) {
			for i := range 50 {
				b.publish("crowded", numbered(fmt.Sprint(i, "#"), 1))
			}
			want(b, "the repeats", b.queue("crowded").Info().Repeats, 50)
		},
	},
	{
		name: "a dead letter's trail", since: 2,
		secondRun: func(b *box) {
			b.declare("lap 1", "x-max-length", 0, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "lap 2")
			b.declare("lap 2", "x-max-length", 1, "x-dead-letter-exchange", "", "x-dead-letter-routing-key", "lap 1")
			b.publish("lap 1", message{name: "a", properties: amqp.BasicProperties{MessageID: "a"}})
			b.tick()
		},
		check: func(b *box) {
			_, shown := b.wantHeld("lap 2", "a")[0].Properties.Headers().Lookup("x-runnel-trail")
			want(b, "the trail is shown", shown, false)
			b.publish("lap 2", named(10, "b")...)
			b.tick()
			want(b, "the loops", b.queue("lap 2").Info().LoopedDeadLetters, 1)
			b.wantHeld("lap 2", "b")
		},
	},
	{
		name: "what mending needs", since: 2,
		thirdRun: func(b *box) {
			identity := leader
			identity.Since = 5
			b.must(identity.Store(b.Broker))
			b.writeFile("followers", `{"nodes":{"FOLLOWER":{"name":"south","awaited":true,"away":true,`+
				`"start":{"sequence":3,"damaged":true,"digests":{"1":3}}}},"blank":true,"floor":1099511627776,"floor_id":3}`)
		},
		inCopy: func(b *box) {
			store, _, err := definitions.Open(b.disk, dataDir)
			b.must(err)
			identity := follower
			identity.Copied, identity.Sequence = 6, 3
			encoded, err := json.Marshal(identity)
			b.must(err)
			b.must(store.Put("setting replica", encoded))
		},
		check: func(b *box) {
			standing, err := replica.Inspect(b.disk, dataDir)
			b.must(err)
			if b.state == copied {
				want(b, "the epoch of the data", standing.Copied, 6)
				want(b, "the leader's sequence", standing.Sequence, 3)
				return
			}
			want(b, "the first epoch of its own", standing.Since, 5)
			var log strings.Builder
			options := replica.RepairerOptions{FS: b.disk, Dir: dataDir, Logger: slog.New(slog.NewTextHandler(&log, nil))}
			replica.NewRepairer(options, standing, replica.Start{})
			want(b, "the complaints about the list of followers", log.String(), "")
		},
	},
	{
		name: "what only the commit log has", since: 2,
		thirdRun: func(b *box) {
			streams := []string{"logged 1", "logged 2", "logged and deleted"}
			for _, name := range streams {
				b.declareStream(name)
				b.publish(name, named(10, "a b c")...)
			}
			b.delete(streams[2])
			for _, offset := range []int{1, 2} {
				for _, name := range streams[:2] {
					b.consume(name, "reader", offset, tracking...)
				}
				b.tick()
			}
		},
		check: func(b *box) {
			b.wantHeld("logged 1", "a b c")
			b.wantBookmarks("logged 2", "reader@4")
			if b.state != crashed {
				return
			}
			// The same, had a power cut taken the stream's whole folder.
			cut := laterBox(b.t, b.found, crashed)
			cut.must(vfs.RemoveTree(cut.disk, fmt.Sprint(dataDir, "/queues/", b.queue("logged 1").ID())))
			cut.start()
			defer func() { cut.must(cut.Close()) }()
			cut.wantHeld("logged 1", "a b c")
		},
	},
	{
		name: "the last message of each key", since: 2,
		secondRun: func(b *box) {
			b.declareStream("values", "x-stream-keep-last", true, segmentBytes, 2000, "x-max-length", 2)
			b.must(b.session.Bind(&schema.Binding{Source: "amq.topic", Destination: "values", RoutingKey: "kept.*"}))
			b.publishVia("amq.topic", "kept.a", named(10, "old a")...)
			b.publishVia("amq.topic", "kept.b", named(10, "b")...)
			b.publishVia("amq.topic", "kept.c", named(1500, "c1 c2 c3")...)
			b.tick()
			_, err := b.session.Publish(broker.NewPublication("amq.topic", "kept.b", nil, nil))
			b.must(err)
			b.publishVia("amq.topic", "kept.c", named(1500, "c4 c5 c6")...)
			b.tick()
		},
		thirdRun: func(b *box) {
			// As a repair does before it puts a message back.
			b.must(keylog.Uncover(b.queue("values").Parts.Keeper.Copies(), ranges.Range{From: 9, To: 10}))
		},
		check: func(b *box) {
			kept := b.wantHeld("values", "a c6", "x-stream-offset", "current")[0]
			want(b, "its offset", kept.Offset, 2)
			want(b, "its origin", kept.Exchange+" "+kept.RoutingKey, "amq.topic kept.a")
			want(b, "its time", kept.Time.UTC().Format("15:04"), "12:10")
		},
	},
	{
		name: "policies, parameters and changes in place", since: 2,
		thirdRun: func(b *box) {
			b.declareStream("governed", "x-stream-bookmark", "plain")
			b.must(b.session.DeclareExchange(&schema.ExchangeSpec{Name: "realigned", Type: "direct", Durable: true}))
			for _, spec := range policies {
				p, err := policy.New(spec)
				b.must(err)
				_, err = b.PutPolicy(p)
				b.must(err)
			}
			for _, p := range parameters {
				_, err := b.PutParameter(p)
				b.must(err)
			}
			plan := b.BeginImport()
			plan.AlignExchange(site, &schema.ExchangeSpec{Name: "realigned", Type: "direct", Arguments: table("alternate-exchange", "fanout")})
			b.must(plan.Commit())
		},
		check: func(b *box) {
			settings := b.queue("governed").Settings()
			want(b, "the settings", fmt.Sprint(settings.Bookmark, settings.Retention.MaxLength, settings.Retention.MaxLengthBytes), "plain7 9000")
			want(b, "the policy", fmt.Sprint(b.Policies().Policy(false, site, "p").Spec), fmt.Sprint(policies[0]))
			want(b, "the parameters are there", slices.Equal(b.Policies().Parameters(), parameters), true)
			b.wantRouted("realigned", "key", nil, "by fanout")
		},
	},
	{
		name: "limits and a default type of queue", since: 2,
		thirdRun: func(b *box) {
			_, err := b.PutVHost(limitedVHost)
			b.must(err)
			_, err = b.PutUser(limitedUser)
			b.must(err)
		},
		check: func(b *box) {
			vhost, _ := b.VHost(limitedVHost.Name)
			want(b, "the vhost", fmt.Sprint(vhost.Info()), fmt.Sprint(limitedVHost))
			user, _ := b.Access().User(limitedUser.Name)
			want(b, "the user is the same", user.Equal(limitedUser), true)
		},
	},
	{
		name: "delayed messages", since: 2,
		secondRun: func(b *box) {
			b.declare("due")
			b.declareExchange("later", "x-delayed-message", "x-delayed-type", "fanout", "x-delayed-exchange", true)
			b.must(b.session.Bind(&schema.Binding{Source: "later", Destination: "due"}))
			for i, name := range []string{"c", "b", "a"} {
				delay := amqp.Int64([]int64{2 << 30, 1 << 30, 1}[i])
				b.publishVia("later", "", message{name: name, properties: amqp.BasicProperties{Headers: table("x-delay", delay)}})
			}
		},
		check: func(b *box) {
			b.tick()
			b.wantHeld("due", "a")
			want(b, "the delayed messages", b.Totals().Delayed, 2)
		},
	},
	{
		name: "exchanges that hash", since: 2,
		thirdRun: func(b *box) {
			b.declareExchange("by header", "x-consistent-hash", "hash-header", "id", "x-hash-on", "id")
			b.declareExchange("by property", "x-consistent-hash", "hash-property", "message_id")
			for _, shard := range []string{"shard 1", "shard 2"} {
				b.declare(shard)
				b.must(b.session.Bind(&schema.Binding{Source: "by property", Destination: shard, RoutingKey: "1"}))
			}
		},
		check: func(b *box) {
			for name := range strings.FieldsSeq("a b c d e f") {
				b.publishVia("by property", "", message{name: name, properties: amqp.BasicProperties{MessageID: name}})
			}
			b.wantHeld("shard 1", "b f")
		},
	},
	{
		name: "a paused quorum queue with priorities, counts and a cache", since: 2,
		secondRun: func(b *box) {
			q := b.declare("counted", "x-queue-type", "quorum", "x-delivery-limit", 1, "x-consumer-timeout", 60_000,
				"x-message-deduplication", true, "x-cache-size", 5, "x-cache-ttl", 1000, "x-deduplication-header", "id")
			b.publish("counted", message{name: "normal"}, message{name: "high", properties: amqp.BasicProperties{Priority: 9}})
			b.take("counted", "high", queue.Requeued)
			b.must(q.SetPaused(true))
		},
		check: func(b *box) {
			want(b, "it is paused", b.queue("counted").Info().Paused, true)
			b.take("counted", "high", queue.Requeued)
			b.wantHeld("counted", "normal")
		},
	},
	{
		name: "what pulls remember", since: 2,
		thirdRun: func(b *box) {
			b.must(pulled.Save(b.Broker, &pulling))
			b.must(b.SetLinkState("mqtt", "commands", []byte(mqttLinkState)))
		},
		check: func(b *box) {
			want(b, "the position is there", reflect.DeepEqual(inbox.LoadPosition(b.Broker, &pulling), pulled), true)
			want(b, "the state of an MQTT link", string(b.LinkState("mqtt", "commands")), mqttLinkState)
		},
	},
	{
		name: "topic permissions", since: 2,
		thirdRun: func(b *box) {
			_, err := b.PutTopicPermission(topicPermission)
			b.must(err)
		},
		check: func(b *box) {
			want(b, "the permission is there", slices.Equal(b.Access().TopicPermissions(), []access.TopicPermission{topicPermission}), true)
		},
	},
}
