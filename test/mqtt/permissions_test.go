package mqtt

import (
	"net/url"
	"testing"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

// newUser returns the options and the name of a user that may do everything here.
func (s site) newUser() (o mq.Options, name string) {
	s.t.Helper()
	name = harness.UniqueName("user")
	// RabbitMQ's hash of "secret" with a salt of zeros, which is quick to check.
	const hash = "AAAAAAmpGNWh4Zb1y9OixpZ8JE04dFn6QBxU9IcgRn7sp6Ks"
	s.MustCallAPI(s.t, "PUT", "users/"+name, table{"password_hash": hash, "hashing_algorithm": "rabbit_password_hashing_sha256", "tags": ""})
	s.Grant(s.t, name, s.vhost, ".*", ".*", ".*")
	return s.as(name, "secret"), name
}

func (s site) limitTopics(user, write, read string) {
	s.t.Helper()
	s.MustCallAPI(s.t, "PUT", "topic-permissions/"+url.PathEscape(s.vhost)+"/"+user, table{"exchange": "amq.topic", "write": write, "read": read})
}

func expectForbidden(c *mq.Client, filter string) {
	c.T.Helper()
	c.TrySubscribe(subscription{Filter: filter, QoS: 1}).Expect(c.T, c.Version.Pick(mq.Failure, mq.NotAuthorized))
}

func TestPublishingNeedsWriteAndSubscribingRead(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		writer, writerName := s.newUser()
		reader, readerName := s.newUser()
		s.Grant(t, writerName, s.vhost, "", `^amq\.topic$`, "")
		s.Grant(t, readerName, s.vhost, "", "", `^amq\.topic$`)
		reader.Persistent("reader").Connect(t).Subscribe("#", 1).Disconnect()
		for qos := range byte(3) {
			r := reader.ConnectRaw(t)
			r.Publish(message{Topic: "a", Payload: "forbidden", QoS: qos, ID: 1, Retain: true})
			for _, p := range r.Drop() {
				p.Expect(t, mq.NotAuthorized)
			}
		}
		reader.Connect(t).ExpectRefusal(message{Topic: "a", QoS: 1}, mq.NotAuthorized)
		reader.Connect(t).ExpectRefusal(message{Topic: "a", QoS: 2}, mq.NotAuthorized)
		c := writer.Connect(t)
		expectForbidden(c, "a")
		expectForbidden(c, "$share/group/a")
		c.Put("a", 1, "allowed")
		reader.Persistent("reader").Connect(t).Expect("allowed")
		s.client().Subscribe("#", 1).ExpectNoMore()
	})
}

func TestTopicPermissionsNarrowPublishing(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		o, name := s.newUser()
		o.ID = "me+ter" // as a pattern this would match "meeter"
		s.limitTopics(name, `^{vhost}\.{username}\.{client_id}\.`, ".*")
		watcher, own := s.client().Subscribe("#", 1), s.vhost+"/"+name+"/"
		o.Connect(t).ExpectRefusal(message{Topic: own + "meeter/a", QoS: 1}, mq.NotAuthorized)
		o.ID = "meter"
		for _, topic := range []string{own + "other/a", s.vhost + "/guest/meter/a", "other/" + name + "/meter/a", own + "meter.a"} {
			o.Connect(t).ExpectRefusal(message{Topic: topic, QoS: 1, Retain: true, Payload: "forbidden"}, mq.NotAuthorized)
		}
		o.Connect(t).Put(own+"meter/a", 1, "own")
		watcher.Expect("own")
		watcher.Subscribe("#", 1).ExpectNoMore()
	})
}

func TestTopicPermissionsGuardTheClearingOfRetainedMessages(t *testing.T) {
	s := start(t)
	o, name := s.newUser()
	s.limitTopics(name, `^own\.`, ".*")
	s.client().Retain("other", "kept")
	o.Connect(t).ExpectRefusal(message{Topic: "other", QoS: 1, Retain: true}, mq.NotAuthorized)
	s.client().Subscribe("other", 1).Expect("kept")
}

// A filter may be refused, or granted and narrowed, but it never brings what the user may not read.
func TestWildcardsReachNoForbiddenTopic(t *testing.T) {
	s := start(t)
	for name, pattern := range map[string]string{
		"a prefix": `^site\.{client_id}\.`, "an exception": `^(?!site\.secret\.).*`, "a level of one character": `^site\.(me|.)\.a$`,
	} {
		s.run(name, func(t *testing.T, s site) {
			o, user := s.newUser()
			s.limitTopics(user, ".*", pattern)
			publisher := s.client().Retain("site/secret/a", "retained")
			c := o.Persistent("me").Connect(t).Subscribe("site/me/a", 1)
			expectForbidden(c, "site/secret/a")
			expectForbidden(c, "$share/group/site/secret/a")
			for _, filter := range []string{"#", "site/#", "site/+/a", "+/+/+", "+/secret/a", "$share/group/site/+/a"} {
				c.TrySubscribe(subscription{Filter: filter, QoS: 1}).Expect(t, 1, mq.NotAuthorized)
			}
			publisher.Put("site/secret/a", 0, "live").Put("site/secret/a", 1, "stored").Put("site/me/a", 1, "own")
			c.Expect("own")
			c.Disconnect()
			publisher.Put("site/secret/a", 1, "backlog").Put("site/me/a", 1, "last")
			c = o.Persistent("me").Connect(t)
			for m := c.Next(); m.Payload != "last"; m = c.Next() {
				harness.ExpectEqual(t, "the topic", m.Topic, "site/me/a")
			}
		})
	}
}

func TestAWildcardWithinThePermissionIsGranted(t *testing.T) {
	s := start(t)
	o, name := s.newUser()
	s.limitTopics(name, "", `^commands\.{username}\.`)
	publisher := s.client().Retain("commands/"+name+"/a", "retained")
	for _, filter := range []string{"commands/" + name + "/#", "commands/" + name + "/+"} {
		c := o.Connect(t).Subscribe(filter, 1)
		c.Expect("retained")
		publisher.Put("commands/"+name+"/b", 1, "live")
		c.Expect("live")
	}
}

func TestTopicPermissionsCoverWills(t *testing.T) {
	start(t).inVersions(func(t *testing.T, s site) {
		o, name := s.newUser()
		s.limitTopics(name, `^own\.`, "")
		watcher := s.client().Subscribe("#", 1)
		if c, answer := o.WithWill("other/will", "forbidden").TryConnect(t); answer.Code == 0 {
			c.Drop()
		} else {
			answer.Expect(t, s.version.Pick(notAuthorized, mq.NotAuthorized))
		}
		o.WithWill("own/will", "allowed").Connect(t).Drop()
		watcher.Expect("allowed")

		c := o.WithWill("own/will", "revoked").Connect(t)
		s.limitTopics(name, `^new\.`, "")
		c.Drop()
		o.WithWill("new/will", "new").Connect(t).Drop()
		watcher.Expect("new")
	})
}

func TestAChangeOfPermissionsAppliesToOpenSessions(t *testing.T) {
	s := start(t)
	s.run("write", func(t *testing.T, s site) {
		o, name := s.newUser()
		c := o.Connect(t).Put("a", 1, "before")
		s.limitTopics(name, "^b$", "")
		c.ExpectRefusal(message{Topic: "a", QoS: 1}, mq.NotAuthorized)
	})
	s.run("read, with a backlog", func(t *testing.T, s site) {
		o, name := s.newUser()
		o.Persistent("id").Connect(t).Subscribe("a", 1).Subscribe("b", 1).Disconnect()
		publisher := s.client().Put("a", 1, "before")
		s.limitTopics(name, "", "^b$")
		publisher.Put("a", 1, "after").Put("b", 1, "allowed")
		o.Persistent("id").Connect(t).Expect("allowed")
	})
	s.run("read, while connected", func(t *testing.T, s site) {
		o, name := s.newUser()
		c := o.Connect(t).Subscribe("a", 1).Subscribe("b", 1)
		publisher := s.client().Put("a", 0, "before")
		c.Expect("before")
		s.limitTopics(name, "", "^b$")
		publisher.Put("a", 0, "after").Put("a", 1, "after").Put("b", 1, "allowed")
		c.Expect("allowed")
	})
	for what, path := range map[string]func(s site, user string) string{
		"user":         func(_ site, user string) string { return "users/" + user },
		"permission":   func(s site, user string) string { return "permissions/" + s.vhost + "/" + user },
		"virtual host": func(s site, _ string) string { return "vhosts/" + s.vhost },
	} {
		s.run("a deleted "+what, func(t *testing.T, s site) {
			o, name := s.newUser()
			c := o.Persistent("id").Connect(t).Subscribe("a", 1)
			s.MustCallAPI(t, "DELETE", path(s, name), nil)
			c.ExpectClosed(mq.NotAuthorized, mq.AdministrativeAction)
		})
	}
}

func TestAUsersSessionsGoWithIt(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		o, name := s.newUser()
		o.Persistent("absent").Connect(t).Subscribe("a", 1).Disconnect()
		o.Persistent("present").Connect(t).Subscribe("b", 1)
		s.session("another").Subscribe("a", 1).Disconnect()
		s.client().Put("a", 1, "private")
		s.MustCallAPI(t, "DELETE", "users/"+name, nil)
		s.MustCallAPI(t, "PUT", "users/"+name, table{"password": o.Password, "tags": ""})
		s.Grant(t, name, s.vhost, ".*", ".*", ".*")
		restart()
		o.Addr = s.MQTTAddr
		for _, id := range []string{"absent", "present"} {
			o.Persistent(id).Connect(t).ExpectPresent(false)
		}
		s.session("another").Expect("private")
	})
}

func TestAVirtualHostThatIsMadeAgainIsEmpty(t *testing.T) {
	s := start(t).newVhost(t)
	s.session("id").Subscribe("a", 1).Disconnect()
	s.client().Retain("a", "old").Disconnect()
	s.MustCallAPI(t, "DELETE", "vhosts/"+s.vhost, nil)
	s.MustCallAPI(t, "PUT", "vhosts/"+s.vhost, table{})
	s.Grant(t, "guest", s.vhost, ".*", ".*", ".*")
	s.session("id").ExpectPresent(false).Subscribe("a", 1).ExpectNoMore()
}

func TestASessionBelongsToItsUser(t *testing.T) {
	forEachRestart(t, func(t *testing.T, s site, restart func()) {
		owner, _ := s.newUser()
		expectNoTakeover := func() {
			t.Helper()
			for _, o := range []mq.Options{s.guest().Persistent("id"), s.guest().Named("id")} {
				_, answer := o.TryConnect(t)
				answer.Expect(t, s.version.Pick(notAuthorized, mq.NotAuthorized), s.version.Pick(identifierRejected, mq.ClientIDNotValid))
			}
		}
		c := owner.Persistent("id").Connect(t).Subscribe("a", 1)
		expectNoTakeover()
		c.ExpectNoMore().Disconnect()
		s.client().Put("a", 1, "private")
		expectNoTakeover()
		restart()
		expectNoTakeover()
		owner.Addr = s.MQTTAddr
		owner.Persistent("id").Connect(t).ExpectPresent(true).Expect("private")
	})
}
