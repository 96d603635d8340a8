package formats

import (
	"encoding/json"
	"fmt"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/cluster/replica"
	"runnel/internal/storage/definitions"
)

var definitionHoldings = []holding{
	{
		name: "virtual hosts",
		firstRun: func(b *box) {
			_, err := b.PutVHost(siteInfo)
			b.must(err)
			vhost, _ := b.VHost(site)
			b.session = vhost.NewSession()
		},
		beforeStop: func(b *box) {
			b.must(b.DeleteUser(access.Guest))
			b.must(b.DeleteVHost(access.DefaultVHost))
		},
		check: func(b *box) {
			vhost, _ := b.VHost(site)
			want(b, "the vhost", fmt.Sprint(vhost.Info()), fmt.Sprint(siteInfo))
			_, hasDefault := b.VHost(access.DefaultVHost)
			_, hasGuest := b.Access().User(access.Guest)
			_, hasPermission := b.Access().Permission(access.Guest, access.DefaultVHost)
			there := b.state != stopped
			want(b, "what exists until it is deleted", [...]bool{hasDefault, hasGuest, hasPermission}, [...]bool{there, there, there})
		},
	},
	{
		name: "users and permissions",
		secondRun: func(b *box) {
			for name, encoded := range passwordHashes {
				hash, err := access.ImportHash(name, encoded)
				b.must(err)
				_, err = b.PutUser(access.User{Name: name, Tags: userTags, Password: hash})
				b.must(err)
			}
			_, err := b.PutUser(access.User{Name: sensorPermission.User})
			b.must(err)
			_, err = b.PutPermission(sensorPermission)
			b.must(err)
		},
		check: func(b *box) {
			for name := range passwordHashes {
				user, _ := b.Access().User(name)
				want(b, name+" takes its password and no other", user.Password.Matches("secret") && !user.Password.Matches("Secret"), true)
				want(b, "the tags", slices.Equal(user.Tags, userTags), true)
			}
			sensor, exists := b.Access().User(sensorPermission.User)
			want(b, "a user has no password", exists && sensor.Password.IsZero(), true)
			permission, _ := b.Access().Permission(sensor.Name, site)
			want(b, "the permission", permission, sensorPermission)
		},
	},
	{
		name: "exchanges and bindings",
		secondRun: func(b *box) {
			for _, x := range exchanges {
				b.must(b.session.DeclareExchange(&x))
			}
			for _, binding := range bindings {
				if !binding.ToExchange {
					b.declare(binding.Destination)
				}
				b.must(b.session.Bind(&binding))
			}
		},
		thirdRun: func(b *box) {
			unbound := schema.Binding{Source: "fanout", Destination: "by key"}
			b.must(b.session.Bind(&unbound))
			b.must(b.session.Unbind(&unbound))
			// This binding stays in the files, but names the ID of a queue that is gone.
			b.declare("namesake")
			b.must(b.session.Bind(&schema.Binding{Source: "fanout", Destination: "namesake"}))
			b.delete("namesake")
			b.declare("namesake")
		},
		check: func(b *box) {
			vhost, _ := b.VHost(site)
			for _, x := range exchanges {
				info, _ := vhost.Exchange(x.Name)
				want(b, "the exchange", fmt.Sprint(info), fmt.Sprint(broker.ExchangeInfo{
					Name: x.Name, Type: x.Type, Durable: true, AutoDelete: x.AutoDelete, Internal: x.Internal, Arguments: x.Arguments,
				}))
			}
			b.wantRouted("direct", "key", nil, "by key")
			b.wantRouted("direct", "another key", nil, "by fanout")
			b.wantRouted("amq.topic", "north.room.heat", nil, "by pattern")
			b.wantRouted("amq.topic", "north.heat", nil, "")
			b.wantRouted("headers", "", table("a", 1), "by any")
			b.wantRouted("headers", "", table("a", 1, "b", "two"), "by all, by any")
		},
	},
	{
		name: "the place in a cluster",
		secondRun: func(b *box) {
			b.must(leader.Store(b.Broker))
		},
		inCopy: func(b *box) {
			store, _, err := definitions.Open(b.disk, dataDir)
			b.must(err)
			encoded, err := json.Marshal(follower)
			b.must(err)
			b.must(store.Put("setting replica", encoded))
			// Package election reads this one.
			b.writeFile("elections", `{"cluster":"CLUSTER","terms":[{"epoch":7,"node":"LEADER","name":"north","changes":2}]}`)
		},
		check: func(b *box) {
			identity, err := replica.IdentityOf(b.Broker)
			b.must(err)
			stored, nextEpoch := leader, uint64(7)
			if b.state == copied {
				stored, nextEpoch = follower, 8
			}
			identity.Since, identity.Copied, identity.Sequence = 0, 0, 0 // these came with format 2
			want(b, "the identity", identity, stored)
			want(b, "the epoch in which it would lead", identity.AsLeader().Epoch, nextEpoch)
		},
	},
}

var (
	siteInfo = schema.VHost{Name: site, Description: "the north site", Tags: []string{"edge", "north"}}

	// passwordHashes are those of "secret", by algorithm.
	passwordHashes = map[string]string{
		"rabbit_password_hashing_sha256":        "c2FsdL7ekDhtRQzqi3e4IviIcGXk5avxMsL53M/Mf71Mul41",
		"rabbit_password_hashing_sha512":        "c2FsdJkBhH/4x2vV+0c7e9Lk9N3REDMqUqiI/WnesnZhOIXd84LlzxIQ7Q3s24AQrjmUMxqeBjnDyn6eixEN1Ql4znY=",
		"rabbit_password_hashing_md5":           "c2FsdNQqD3Qv/Bvk4cwIRcJCnJc=",
		"runnel_password_hashing_pbkdf2_sha256": "AAAAZHNpeHRlZW4gb2Ygc2FsdC6BTz+k0iP/W4H6LBBAXsOhRa0j0vs0zilMsBQQmVx9Wg==",
	}
	userTags         = []string{access.TagMonitoring, "fleet"}
	sensorPermission = access.Permission{User: "sensor", VHost: site, Configure: "", Write: "^readings$", Read: "^(?!secret).*"}

	exchanges = []schema.ExchangeSpec{
		{Name: "direct", Type: "direct", Durable: true, Arguments: table("alternate-exchange", "fanout")},
		{Name: "fanout", Type: "fanout", Durable: true},
		{Name: "topic", Type: "topic", Durable: true, Internal: true},
		{Name: "headers", Type: "headers", Durable: true, AutoDelete: true},
	}
	bindings = []schema.Binding{
		{Source: "direct", Destination: "by key", RoutingKey: "key"},
		{Source: "fanout", Destination: "by fanout"},
		{Source: "amq.topic", Destination: "topic", ToExchange: true, RoutingKey: "north.#"},
		{Source: "topic", Destination: "by pattern", RoutingKey: "*.*.heat"},
		{Source: "headers", Destination: "by all", Arguments: table("a", 1, "b", "two")},
		{Source: "headers", Destination: "by any", Arguments: table("x-match", "any", "a", 1, "b", "two")},
	}

	leader   = replica.Identity{Node: "LEADER", Cluster: "CLUSTER", Epoch: 7, Whole: true, Elected: true}
	follower = replica.Identity{Node: "FOLLOWER", Cluster: "CLUSTER", Epoch: 7, Following: true, Promoted: true, PromotedOver: "north:5679"}
)

func (b *box) wantRouted(exchange, key string, headers amqp.Table, names string) {
	b.t.Helper()
	pub := b.prepare(b.session.NewPublisher(true), exchange, key, message{properties: amqp.BasicProperties{Headers: headers}})
	var got []string
	for _, q := range pub.Queues {
		got = append(got, q.Name())
	}
	slices.Sort(got)
	want(b, "the queues for "+exchange+" and "+key, strings.Join(got, ", "), names)
}
