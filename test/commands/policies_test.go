package commands

import (
	"fmt"
	"os"
	"os/exec"
	"strings"
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

func TestCommandsForExchangesBindingsAndPolicies(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh, c := b.Shell(t), b.Confirming(t)
	jobs, failed := c.NewQueue(nil).Put("a b"), c.NewQueue(nil)
	sh.Ok("exchanges", "create", "failures", "--type", "topic").Shows("Created the topic exchange")
	sh.Fails(1, "inequivalent", "exchanges", "create", "failures")
	sh.Ok("bindings", "add", "failures", failed.Name, "#")
	sh.Ok("bindings", "add", "amq.headers", "failures", "--to-exchange", "--argument", "level:=3")
	sh.Ok("exchanges", "show", "failures").Shows(`^ ?failures queue \S+ # -$`, `^ ?amq.headers exchange failures - level=3$`)
	sh.Fails(4, "no binding", "bindings", "delete", "amq.headers", "failures", "--to-exchange")
	sh.Ok("bindings", "delete", "amq.headers", "failures", "--to-exchange", "--argument", "level:=3")
	sh.Ok("bindings").Lacks("amq.headers")

	sh.Ok("policies", "set", "retry", jobs.Name+"$", "dead-letter-exchange=failures", "max-length-bytes=1MiB").Shows("applies to 1 queue and 0 exchanges")
	sh.Ok("policies", "set", "cap", ".*", `{"max-length-bytes": 1000}`, "--operator", "--apply-to", "queues").Shows("2 queues")
	sh.Fails(1, "not a key.*max-length", "policies", "set", "slip", ".*", "max_length=1")
	sh.Ok("policies").Shows(`^retry policy \S+ all 0 dead-letter-exchange="failures" max-length-bytes=1048576$`, `^cap operator policy `)
	sh.Ok("queues", "show", jobs.Name).Shows(`^ ?x-dead-letter-exchange "failures" policy 'retry'$`, `x-max-length-bytes 1000 operator policy 'cap'$`)
	jobs.Discard("a")
	failed.AwaitAndDrain("a")
	sh.Ok("policies", "delete", "retry")
	sh.Fails(4, "no policy 'cap'", "policies", "delete", "cap")
	sh.Ok("exchanges", "delete", "failures").Shows("1 binding")
	sh.Ok("exchanges").Shows(`^amq.default direct`).Lacks("failures")
}

func TestCommandsApplyAFile(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t)
	hash := strings.TrimSpace(sh.Feeding("secret\n").Start("users", "hash").End(0))
	site := func(arguments string) harness.Shell {
		return sh.Feeding(`{"users": [{"name": "ann", "password_hash": "` + hash + `"}, {"name": "guest", "tags": "administrator"}],
			"permissions": [{"user": "ann", "vhost": "/", "configure": "", "write": ".*", "read": ""}, {"user": "guest", "vhost": "/", "configure": ".*", "write": ".*", "read": ".*"}],
			"queues": [{"vhost": "/", "name": "meter", "type": "stream", "arguments": {` + arguments + `}}]}`)
	}
	site(`"x-max-age": "7D"`).Ok("definitions", "apply", "-").Shows(`^create user`, `^create queue / meter`)
	sh.With("RUNNEL_URL=amqp://ann:secret@"+b.AMQPAddr).Feeding("a\n").Ok("publish", "meter")
	longer := site(`"x-max-age": "30D"`)
	longer.Ok("definitions", "apply", "-", "--dry-run").Shows(`^update queue meter x-max-age: "7D" -> "30D"$`, "nothing was changed")
	longer.Ok("definitions", "apply", "-")
	sh.Ok("streams").Shows(`^meter 1 .*up to 30D$`)
	sh.Ok("queues", "create", "stray")
	sh.Feeding("a\n").Ok("publish", "stray")
	longer.Ok("definitions", "apply", "-").Is("Nothing to change.\n")
	longer.Fails(1, "1 difference", "definitions", "apply", "-", "--prune").Shows("stray .*--delete-messages")
	longer.Ok("definitions", "apply", "-", "--prune", "--delete-messages").Shows(`^delete queue stray`)
	site(`"x-stream-max-segment-size-bytes": 100000`).Fails(1, "1 difference", "definitions", "apply", "-").Shows("another x-stream-max-segment-size-bytes")
}

func TestAReloadReadsTheDefinitionsAndTheStreamsDefaults(t *testing.T) {
	t.Parallel()
	file := harness.WriteTemporary(t, `{"queues": [{"vhost": "/", "name": "meter", "type": "stream"}]}`)
	b := harness.NewBroker(t)
	b.Configure(fmt.Sprintf("definitions_file = %q", file))
	b.Start()
	sh := b.Shell(t)
	reload := func(definitions, config, outcome string) {
		t.Helper()
		testenv.Must(t, os.WriteFile(file, []byte(definitions), 0o600))
		testenv.Must(t, os.WriteFile(b.ConfigFile, fmt.Appendf(nil, "definitions_file = %q\n%s", file, config), 0o600))
		before := strings.Count(b.Text(), outcome)
		b.Signal(t, syscall.SIGHUP)
		testenv.Eventually(t, outcome, func() bool { return strings.Count(b.Text(), outcome) > before })
	}
	const changed = `{"queues": [{"vhost": "/", "name": "meter", "type": "stream", "arguments": {"x-max-length": 9}}, {"vhost": "/", "name": "jobs"}]}`
	reload(changed, "[[streams.defaults]]\npattern = 'm*'\nmax_age = '3D'", `"reloaded"`)
	sh.Ok("streams", "show", "meter").Shows(`x-max-age "3D" \[\[streams.defaults\]\]`).Lacks("x-max-length")
	sh.Ok("queues", "show", "jobs")
	reload(`{"queues": [`, "", "could not reload definitions_file")
	reload(changed, "definitions_mode = 'apply'", `"reloaded"`)
	sh.Ok("streams").Shows(`up to 9 messages$`)
	if strings.Contains(b.Text(), "only after a restart") {
		t.Errorf("the log asks for a restart: %s", b.Text())
	}
}

func TestLimitsOfUsersAndVirtualHosts(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_MQTT_ADDR=127.0.0.1:0")
	sh := b.Shell(t)
	logIn := func() (*harness.Client, error) { return b.LogIn(t, "guest", "guest", "/") }
	expectRefused := func() {
		t.Helper()
		if _, err := logIn(); err == nil {
			t.Error("a connection passed the limit")
		}
	}
	sh.Ok("limits", "set", "max-connections", "1", "--user", "guest")
	device := mqtttest.Options{Addr: b.MQTTAddr, Version: mqtttest.V5, User: "guest", Password: "guest"}
	device.Named("pump").Connect(t)
	expectRefused()
	b.AwaitLine(t, `user connection limit \(1\) is reached`)
	_, answer := device.Named("other").TryConnect(t)
	answer.Expect(t, mqtttest.QuotaExceeded)
	// A device whose link has died is not kept out by its own old connection.
	device.Named("pump").Connect(t).Disconnect()

	sh.Ok("limits", "set", "max-connections", "none", "--user", "guest")
	sh.Ok("limits", "set", "max-connections", "0")
	expectRefused()
	sh.Ok("limits", "set", "max-connections", "5")
	sh.Ok("limits", "set", "max-channels", "2", "--user", "guest")
	sh.Ok("limits", "set", "max-queues", "1")
	sh.Ok("limits").Shows(`^user "guest" max-channels 2$`, `^virtual host "/" max-queues 1$`)
	first, second := b.Connect(t), b.Connect(t)
	testenv.Must(t, first.Close())
	third := second.NewChannel()
	testenv.Must(t, third.DeclareQueue("one", harness.QueueFlags{}, nil)) // MQTT's own streams do not count
	_, err := first.Conn.Channel()
	harness.ExpectError(t, err, amqp091.NotAllowed, "user limit of 2")
	harness.ExpectError(t, third.DeclareQueue("two", harness.QueueFlags{}, nil), amqp091.PreconditionFailed, "queue limit")
	// The channels of a connection go with it.
	testenv.Must(t, second.Conn.Close())
	b.Connect(t).RoundTrip()
}

func TestBashCompletesCommandsAndFlags(t *testing.T) {
	t.Parallel()
	sh := harness.Shell{T: t}
	script, binary := harness.WriteTemporary(t, sh.Start("completion", "bash").End(0)), sh.Command().Path
	for line, want := range map[string]string{
		"pol": "policies", "definitions a": "apply", "help users ha": "hash", "policies --vhost v set p --ap": "--apply-to",
		"queues --js": "--json", "definitions apply ''": "", "queues show --vhost ''": "", "nonsense ''": "",
	} {
		const complete = `source "$1"; eval "COMP_WORDS=(runnel $3)"; COMP_CWORD=$((${#COMP_WORDS[@]} - 1)); _runnel "$2"; echo "${COMPREPLY[*]}"`
		got, err := exec.Command("bash", "-c", complete, "bash", script, binary, line).CombinedOutput()
		if err != nil || strings.TrimSpace(string(got)) != want {
			t.Errorf("%s: got %q, %v; want %q", line, got, err, want)
		}
	}
}
