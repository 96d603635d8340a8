package access

import (
	"net/http"
	"os"
	"path/filepath"
	"strconv"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/test/harness"
)

func TestUsersVHostsAndPermissionsOutliveTheBroker(t *testing.T) {
	t.Parallel()
	harness.ForEachRestart(t, func(t *testing.T, b *harness.Broker, restart func()) {
		n, other := b.NewTenant(t), b.NewTenant(t)
		q := n.Connect().NewQueue(nil).Put("a b")
		n.Grant("", "", ".*")
		b.MustCallAPI(t, "DELETE", "vhosts/%2F", nil)
		b.MustCallAPI(t, "DELETE", "users/guest", nil)
		restart()

		q.On(n.Connect()).Drain("a b")
		harness.ExpectError(t, n.Connect().TryPublish("", q.Name, message{}), amqp091.AccessRefused)
		_, err := other.Connect().QueueDeclarePassive(q.Name, true, false, false, false, nil)
		harness.ExpectError(t, err, amqp091.NotFound, other.Vhost)
		for vhost, reason := range map[string]string{n.Vhost: "no permission", "/": "not found"} {
			_, err = b.LogIn(t, other.User, other.Password, vhost)
			harness.ExpectError(t, err, amqp091.NotAllowed, reason)
		}
		b.LoginRefusal(t, "guest", "guest")
	})
}

func TestPasswordsStayOutOfRefusalsTheLogAndTheFolder(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LOG_LEVEL=debug")
	n := b.NewTenant(t)
	open := n.Connect()
	wrong := b.LoginRefusal(t, n.User, n.Password+"x")
	harness.ExpectEqual(t, "the refusal of an unknown user", b.LoginRefusal(t, "nobody", n.Password), strings.Replace(wrong, n.User, "nobody", 1))

	b.MustCallAPI(t, "PUT", "users/"+n.User, table{"password": n.Password + "2", "tags": ""})
	b.LoginRefusal(t, n.User, n.Password)
	n.ConnectAs(n.User, n.Password+"2")
	open.RoundTrip()

	path := filepath.Join(b.DataDir, "definitions.a")
	stored, err := os.ReadFile(path)
	must(t, err)
	if strings.Contains(wrong+b.Text()+string(stored), n.Password) {
		t.Error("the password has leaked")
	}
	info, err := os.Stat(path)
	must(t, err)
	harness.ExpectEqual(t, "others' access to the hashes", info.Mode().Perm()&0o007, os.FileMode(0))
}

func TestDeletingAUserOrAVHostClosesItsConnections(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=10m") // one handshake spans several changes and a slow hash
	n, bystander := b.NewTenant(t), b.Connect(t)
	own, visitor := n.Connect(), n.ConnectAs("guest", "guest")
	q := own.NewQueue(nil).Put("a")
	visitor.NewFlaggedQueue(harness.QueueFlags{Exclusive: true}, nil).Put("b")

	// This client has proved the password, and opens only when a namesake has taken over.
	late := b.DialRaw(t)
	late.Greet()
	late.Call(0, harness.StartOk("PLAIN", "\x00"+n.User+"\x00"+n.Password), &amqp.ConnectionTune{})
	b.MustCallAPI(t, "DELETE", "users/"+n.User, nil)
	own.ExpectClosed(amqp091.ConnectionForced, n.User, "deleted")
	b.MustCallAPI(t, "PUT", "users/"+n.User, table{"password": "another", "tags": ""})
	n.Grant(".*", ".*", ".*")
	late.Write(harness.Frames(0, &amqp.ConnectionTuneOk{}, &amqp.ConnectionOpen{VirtualHost: n.Vhost}))
	late.ExpectConnectionClose(amqp.AccessRefused)
	visitor.RoundTrip()

	b.MustCallAPI(t, "DELETE", "vhosts/"+n.Vhost, nil)
	visitor.ExpectClosed(amqp091.ConnectionForced, n.Vhost, "deleted")
	folders, err := filepath.Glob(filepath.Join(b.DataDir, "*queues", "*"))
	must(t, err)
	harness.ExpectEqual(t, "queue folders", len(folders), 0)
	b.MustCallAPI(t, "PUT", "vhosts/"+n.Vhost, table{})
	b.Grant(t, "guest", n.Vhost, ".*", ".*", ".*")
	n.ConnectAs("guest", "guest").ExpectNoQueue(q.Name)
	bystander.RoundTrip()
}

func TestUsersAndVHostsAreLimited(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_MAX_USERS=2", "RUNNEL_LIMITS_MAX_VHOSTS=2")
	n := b.NewTenant(t)
	for kind, existing := range map[string]string{"users": n.User, "vhosts": n.Vhost} {
		fields := table{"tags": "changed"}
		if kind == "users" {
			fields["password"] = "changed"
		}
		status, body := b.CallAPI(t, "PUT", kind+"/third", fields)
		if status != http.StatusBadRequest || !strings.Contains(body, "limits.max_"+kind) {
			t.Errorf("one of %s too many: %d %s", kind, status, body)
		}
		b.MustCallAPI(t, "PUT", kind+"/"+existing, fields)
	}
}

func TestAStormOfLoginsIsToldToTryAgainWhileOthersAreServed(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_LIMITS_HANDSHAKE_TIMEOUT=3s")
	// No machine checks so many hashes of a million rounds within the timeout.
	b.MustCallAPI(t, "PUT", "users/costly", table{
		"tags": "", "hashing_algorithm": "runnel_password_hashing_pbkdf2_sha256", "password_hash": "AA9CQA" + strings.Repeat("A", 64) + "==",
	})
	established := b.Confirming(t).NewQueue(nil)
	for i := range 300 {
		c := b.DialRaw(t)
		c.Greet()
		c.Send(0, harness.StartOk("PLAIN", "\x00costly\x00"+strconv.Itoa(i)))
	}
	established.Put("a")
	established.On(b.Connect(t)).Drain("a")
	b.AwaitLine(t, "too many logins", "try again")
}
