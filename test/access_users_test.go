package test

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
)

func TestUsersVHostsAndPermissionsOutliveTheBroker(t *testing.T) {
	t.Parallel()
	forEachRestart(t, func(t *testing.T, b *broker, restart func()) {
		n, other := b.newTenant(t), b.newTenant(t)
		q := n.connect().newQueue(nil).put("a b")
		n.grant("", "", ".*")
		b.accessChange(t, "DELETE", "vhosts/%2F", nil)
		b.accessChange(t, "DELETE", "users/guest", nil)
		restart()

		q.on(n.connect()).drain("a b")
		expectError(t, n.connect().accessPublish("", q.name, message{}), amqp091.AccessRefused)
		_, err := other.connect().QueueDeclarePassive(q.name, true, false, false, false, nil)
		expectError(t, err, amqp091.NotFound, other.vhost)
		for vhost, reason := range map[string]string{n.vhost: "no permission", "/": "not found"} {
			_, err = b.accessLogin(t, other.user, other.password, vhost)
			expectError(t, err, amqp091.NotAllowed, reason)
		}
		b.accessRefusal(t, "guest", "guest")
	})
}

func TestPasswordsStayOutOfRefusalsTheLogAndTheFolder(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LOG_LEVEL=debug")
	n := b.newTenant(t)
	open := n.connect()
	wrong := b.accessRefusal(t, n.user, n.password+"x")
	expectEqual(t, "the refusal of an unknown user", b.accessRefusal(t, "nobody", n.password), strings.Replace(wrong, n.user, "nobody", 1))

	b.accessChange(t, "PUT", "users/"+n.user, table{"password": n.password + "2", "tags": ""})
	b.accessRefusal(t, n.user, n.password)
	n.connectAs(n.user, n.password+"2")
	open.roundTrip()

	path := filepath.Join(b.dataDir, "definitions.a")
	stored, err := os.ReadFile(path)
	must(t, err)
	if strings.Contains(wrong+b.text()+string(stored), n.password) {
		t.Error("the password has leaked")
	}
	info, err := os.Stat(path)
	must(t, err)
	expectEqual(t, "others' access to the hashes", info.Mode().Perm()&0o007, os.FileMode(0))
}

func TestDeletingAUserOrAVHostClosesItsConnections(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m") // one handshake spans several changes and a slow hash
	n, bystander := b.newTenant(t), b.connect(t)
	own, visitor := n.connect(), n.connectAs("guest", "guest")
	q := own.newQueue(nil).put("a")
	visitor.newFlaggedQueue(queueFlags{exclusive: true}, nil).put("b")

	// This client has proved the password, and opens only when a namesake has taken over.
	late := b.dialRaw(t)
	late.greet()
	late.call(0, startOk("PLAIN", "\x00"+n.user+"\x00"+n.password), &amqp.ConnectionTune{})
	b.accessChange(t, "DELETE", "users/"+n.user, nil)
	own.expectClosed(amqp091.ConnectionForced, n.user, "deleted")
	b.accessChange(t, "PUT", "users/"+n.user, table{"password": "another", "tags": ""})
	n.grant(".*", ".*", ".*")
	late.write(frames(0, &amqp.ConnectionTuneOk{}, &amqp.ConnectionOpen{VirtualHost: n.vhost}))
	late.expectConnectionClose(amqp.AccessRefused)
	visitor.roundTrip()

	b.accessChange(t, "DELETE", "vhosts/"+n.vhost, nil)
	visitor.expectClosed(amqp091.ConnectionForced, n.vhost, "deleted")
	folders, err := filepath.Glob(filepath.Join(b.dataDir, "*queues", "*"))
	must(t, err)
	expectEqual(t, "queue folders", len(folders), 0)
	b.accessChange(t, "PUT", "vhosts/"+n.vhost, table{})
	b.accessGrant(t, "guest", n.vhost, ".*", ".*", ".*")
	n.connectAs("guest", "guest").expectNoQueue(q.name)
	bystander.roundTrip()
}

func TestUsersAndVHostsAreLimited(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_MAX_USERS=2", "RUNNEL_LIMITS_MAX_VHOSTS=2")
	n := b.newTenant(t)
	for kind, existing := range map[string]string{"users": n.user, "vhosts": n.vhost} {
		fields := table{"tags": "changed"}
		if kind == "users" {
			fields["password"] = "changed"
		}
		status, body := b.accessCall(t, "PUT", kind+"/third", fields)
		if status != http.StatusBadRequest || !strings.Contains(body, "limits.max_"+kind) {
			t.Errorf("one of %s too many: %d %s", kind, status, body)
		}
		b.accessChange(t, "PUT", kind+"/"+existing, fields)
	}
}

func TestAStormOfLoginsIsToldToTryAgainWhileOthersAreServed(t *testing.T) {
	t.Parallel()
	b := startBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=3s")
	// No machine checks so many hashes of a million rounds within the timeout.
	b.accessChange(t, "PUT", "users/costly", table{
		"tags": "", "hashing_algorithm": "runnel_password_hashing_pbkdf2_sha256", "password_hash": "AA9CQA" + strings.Repeat("A", 64) + "==",
	})
	established := b.confirming(t).newQueue(nil)
	for i := range 300 {
		c := b.dialRaw(t)
		c.greet()
		c.send(0, startOk("PLAIN", "\x00costly\x00"+strconv.Itoa(i)))
	}
	established.put("a")
	established.on(b.connect(t)).drain("a")
	b.awaitLine(t, "too many logins", "try again")
}
