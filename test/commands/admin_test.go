package commands

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"strings"
	"syscall"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// It calls every command that only looks, as text and as JSON, and also runs on the 32-bit builds.
func TestCommandsEveryView(t *testing.T) {
	t.Parallel()
	centre := harness.StartBroker(t)
	copied := centre.DeclareStream(t, "meter", nil)
	b := harness.NewBroker(t)
	b.Configure(fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = 'meter'\nurl = %q\n", centre.URL()))
	b.Start()
	sh := b.Shell(t)
	sh.Ok("streams", "create", "meter", "--max-age", "7D", "--max-length-bytes", "5GiB")
	sh.Ok("queues", "create", "jobs")
	sh.Feeding(harness.NumberedLines(1, 20)).Ok("publish", "meter")
	sh.Feeding("a\nb\n").Ok("publish", "jobs")
	sh.Ok("tail", "meter", "--bookmark", "billing", "--count", "5").Is(harness.NumberedLines(1, 5))
	slow := b.Connect(t).Prefetch(3)
	deliveries, err := slow.Consume("meter", "slow", false, false, false, false, harness.From("first"))
	must(t, err)
	for range 3 {
		testenv.Receive(t, "a delivery", deliveries)
	}
	must(t, slow.QueueBind("meter", "power.#", "amq.topic", false, nil))
	awaitArrivals(copied, 20)
	eventually(t, "the uplink to have its confirms", func() bool {
		j := sh.Start("uplinks", "--json")
		return j.AwaitExit(t) == 0 && harness.PrintedJSON[[]api.Uplink](harness.Printed{T: t, Text: j.Out.Text()})[0].Lag == 0
	})

	for line, patterns := range map[string][]string{
		"status": {`: healthy$`, `^Holding 22 messages in 1 stream and 1 queue$`, `^Disk .* free of `, `22 published`,
			`meter slow 20 .*prefetch.*\n meter billing 15 .*\n jobs - 2 no consumer`, `centre meter amqp://guest@\S+ running 0 20`},
		"queues":                            {`^NAME TYPE`, `^jobs classic 2 0 0`, `^meter stream 20`},
		"queues show jobs":                  {`^Messages 2 \(2 ready, 0 unacknowledged\)`},
		"streams":                           {`^meter 20 1-20 .* up to 7D, 5 GiB`},
		"streams show meter":                {`^Next offset 21$`, `amq.topic power.#`, `slow 127.0.0.1:\d+ guest 3 3 20`, `billing 6 15 0`},
		"streams retention meter":           {`keeps up to 7D, 5 GiB`},
		"bookmarks":                         {`^meter billing 6 15 0 no`, `^meter forward:centre 21 0`},
		"bookmarks list meter":              {`^meter billing 6 15`},
		"connections":                       {`^` + slow.Socket.LocalAddr().String() + ` guest running AMQP 0-9-1 no 1`},
		"users":                             {`^guest administrator yes /$`},
		"users permissions":                 {`^guest \.\* \.\* \.\*$`},
		"vhosts":                            {`^/ 22`},
		"uplinks":                           {`^centre meter \S+ running 0 20 \d+.* ago`},
		"definitions export":                {`"x-max-length-bytes": 5368709120`},
		"config check " + b.ConfigFile:      {`is valid`},
		"version":                           {`^runnel \S+ \(go`},
		"tail meter --from -1 --no-follow ": {`^20$`},
	} {
		text, json := sh.Start(strings.Fields(line)...), sh.Start(strings.Fields(line+" --json")...)
		harness.Printed{T: t, Text: text.End(0)}.Shows(patterns...).Lacks("guest:guest")
		if harness.PrintedJSON[any](harness.Printed{T: t, Text: json.End(0)}) == nil {
			t.Errorf("%s --json printed null", line)
		}
	}
}

func TestCommandsForQueuesAndStreams(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)

	harness.Parallel(t, "a queue's life", func(t *testing.T) {
		sh, c := b.Shell(t), b.Connect(t)
		create := []string{"queues", "create", "jobs", "--argument", "x-max-priority:=5", "--argument", "x-dead-letter-exchange=failed"}
		sh.Ok(create...).Shows(`^Created the queue "jobs"`)
		sh.Ok(create...).Shows(`exists already`)
		sh.Fails(1, "x-(max-priority|dead-letter-exchange)", "queues", "create", "jobs")
		_, err := c.QueueDeclare("jobs", true, false, false, false, table{"x-max-priority": 5, "x-dead-letter-exchange": "failed"})
		must(t, err)

		sh.Feeding("a\nb\n").Ok("publish", "jobs")
		sh.Fails(1, "not a stream", "streams", "delete", "jobs")
		sh.Fails(1, "empty|messages", "queues", "delete", "jobs", "--if-empty")
		sh.Ok("queues", "purge", "jobs").Shows(`held 2 messages`)
		_, err = c.Consume("jobs", "", false, false, false, false, nil)
		must(t, err)
		sh.Fails(1, "in use|consumer", "queues", "delete", "jobs", "--if-unused")
		sh.Ok("queues", "delete", "--if-empty", "jobs", "--json").Shows(`"messages": 0`)
		for _, verb := range []string{"show", "purge", "delete"} {
			sh.Fails(4, "jobs", "queues", verb, "jobs")
		}
		sh.Fails(4, "absent", "queues", "create", "jobs", "--vhost", "absent")
	})

	harness.Parallel(t, "retention changes in place", func(t *testing.T) {
		sh := b.Shell(t)
		sh.Ok("streams", "create", "kept", "--segment-size", "16KiB", "--max-age", "1h", "--retain-for", "a,b")
		sh.Feeding(strings.Repeat(strings.Repeat("x", harness.KiB)+"\n", 100)).Ok("publish", "kept")
		sh.Ok("streams", "retention", "kept", "--max-length", "20").Shows(`keeps up to 1h, 20 messages; waits for a, b\.`)
		sh.Ok("streams", "retention", "kept", "--retain-for", "none", "--max-age", "none").Shows(`keeps up to 20 messages\.`)
		eventually(t, "old segments to go", func() bool {
			return harness.PrintedJSON[api.Queue](sh.Ok("streams", "show", "kept", "--json")).Messages <= 20+harness.PerSmallSegment
		})
		sh.Fails(2, `--max-age: bad value "7d"`, "streams", "retention", "kept", "--max-age", "7d")
		sh.Fails(2, `"none" for no limit`, "streams", "retention", "kept", "--max-length", "0")
		sh.Ok("streams", "purge", "kept")
		sh.Ok("streams", "show", "kept").Shows(`^Messages 0$`, `^Next offset 101$`)
	})

	harness.Parallel(t, "bookmarks", func(t *testing.T) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		s.Publish(10)
		for position, want := range map[string]string{"next": "11, 0", "first": "1, 10", "-3": "8, 3", "2001-02-03": "1, 10", "1h": "1, 10"} {
			sh.Ok("bookmarks", "set", s.Name, "a/b c", position).Shows(`at offset ` + want + ` messages behind`)
		}
		sh.Ok("bookmarks", "set", s.Name, "a/b c", "4")
		s.ExpectResume("a/b c", 4)
		s.AwaitConsumers(0)
		sh.Fails(2, "POSITION", "bookmarks", "set", s.Name, "a/b c", "soon")
		sh.Ok("bookmarks", "delete", s.Name, "a/b c").Shows(`was at offset 4`)
		sh.Fails(4, "a/b c", "bookmarks", "delete", s.Name, "a/b c")
		sh.Ok("bookmarks", "list", s.Name, "--json").Is("[]\n")
	})

	harness.Parallel(t, "names stay text", func(t *testing.T) {
		sh := b.Shell(t)
		for _, name := range []string{"..", "--json", "a/b?c#d%2F", "x\x1b[2J\t\u202e\u009b"} {
			sh.Ok("streams", "create", "--", name).Lacks("\x1b", "\u202e", "\u009b")
			_, err := b.Connect(t).QueueDeclarePassive(name, true, false, false, false, nil)
			must(t, err)
			for _, args := range [][]string{{"streams"}, {"queues", "--json"}, {"streams", "show", "--", name}, {"streams", "delete", "--", name}} {
				sh.Ok(args...).Lacks("\x1b", "\u202e", "\u009b", "\t")
			}
			_, err = b.Connect(t).QueueDeclarePassive(name, true, false, false, false, nil)
			harness.ExpectError(t, err, amqp091.NotFound)
		}
	})
}

func TestCommandsCloseConnections(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh := b.Shell(t)
	named, err := b.Dial(t, amqp091.Config{Properties: table{"connection_name": "pump\x1b"}})
	must(t, err)
	byAddress, spared := b.Connect(t), b.Connect(t)
	sh.Ok("connections").Shows(`pump\\x1b$`)

	sh.Fails(2, "say which", "connections", "close")
	sh.Fails(4, "no connection matches", "connections", "close", "--user", "nobody")
	sh.Ok("connections", "close", "pump\x1b", "--reason", "new & better").Is("Closed 1 connection.\n")
	named.ExpectClosed(amqp091.ConnectionForced, "new & better")
	sh.Ok("connections", "close", byAddress.Socket.LocalAddr().String()).Is("Closed 1 connection.\n")
	byAddress.ExpectClosed(amqp091.ConnectionForced)
	spared.RoundTrip()
	sh.Ok("connections", "close", "--all")
	spared.ExpectClosed(amqp091.ConnectionForced)
}

func TestCommandsForUsers(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	sh, s := b.Shell(t), b.NewStream(t, nil)
	as := func(password, vhost string) harness.Shell {
		return sh.With("RUNNEL_URL=amqp://ann@"+b.AMQPAddr+vhost, "RUNNEL_PASSWORD="+password).Feeding("line\n")
	}
	httpStatus := func(password string) int {
		request, err := http.NewRequest(http.MethodGet, "http://"+b.HTTPAddr+"/api/overview", nil)
		must(t, err)
		request.SetBasicAuth("ann", password)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		must(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}

	sh.Fails(2, "password is empty", "users", "add", "ann")
	sh.Feeding("one").Fails(2, "unknown role", "users", "add", "ann", "--role", "boss")
	sh.Feeding("one").Fails(2, "read pattern", "users", "add", "ann", "--read", "(")
	sh.Feeding("one").Fails(4, "absent", "users", "add", "ann", "--vhost", "absent")
	sh.Feeding("one\n").Ok("users", "add", "ann").Shows(`^Connect to amqp://ann@` + b.AMQPAddr + `$`)
	sh.Feeding("two\n").Fails(1, "exists already", "users", "add", "ann")
	as("one", "").Ok("publish", s.Name)

	if httpStatus("one") == http.StatusOK {
		t.Fatal("a user without a role may use HTTP")
	}
	sh.Ok("users", "role", "ann", "management")
	sh.Ok("users").Shows(`ann management`)
	sh.Ok("users", "role", "ann", "monitoring")
	sh.With("RUNNEL_PASSWORD=two").Ok("users", "password", "ann")
	sh.Feeding("two").Fails(4, "nobody", "users", "password", "nobody")
	as("one", "").Fails(3, "ACCESS_REFUSED", "publish", s.Name)
	if status := httpStatus("two"); status != http.StatusOK {
		t.Fatalf("HTTP answered %d to a monitoring user", status)
	}

	sh.Ok("users", "grant", "ann", "--read", "^stream").Shows(`configure nothing, write to nothing and read '\^stream'`)
	as("two", "").Ok("tail", s.Name, "--no-follow").Is("line\n")
	as("two", "").Fails(1, "ACCESS_REFUSED", "publish", s.Name)

	sh.Ok("vhosts", "create", "site/1", "--description", "the roof")
	sh.Ok("vhosts", "create", "site/1").Shows("exists already")
	sh.Ok("streams", "create", "far", "--vhost", "site/1")
	as("two", "/site%2F1").Fails(3, "NOT_ALLOWED", "publish", "far")
	sh.Ok("users", "grant", "ann", "--vhost", "site/1")
	as("two", "").Ok("publish", "far", "--vhost", "site/1")
	sh.Ok("vhosts").Shows(`^site/1 1 classic the roof$`)
	sh.Ok("streams").Shows(`^VHOST NAME`, `^site/1 far 1`)
	sh.Ok("streams", "--vhost", "/").Lacks("far")
	sh.Ok("users").Shows(`^ann monitoring yes /, site/1$`)
	sh.Ok("users", "--json").Lacks("hash")
	sh.Ok("users", "revoke", "ann")
	sh.Ok("users", "permissions", "ann").Shows(`\AUSER.*\nann site/1 \.\* \.\* \.\*\n\z`)
	as("two", "").Fails(3, "NOT_ALLOWED", "publish", s.Name)
	sh.Ok("vhosts", "delete", "site/1").Shows("held 1 message")
	sh.Fails(4, "site/1", "vhosts", "delete", "site/1")

	sh.Ok("users", "password", "ann", "--no-password")
	sh.Ok("users").Shows(`^ann monitoring no -$`)
	sh.Ok("users", "delete", "ann")
	sh.Fails(4, "ann", "users", "delete", "ann")
}

func TestCommandsMoveDefinitions(t *testing.T) {
	t.Parallel()
	old, fresh := harness.StartBroker(t), harness.StartBroker(t)
	source, target := old.Shell(t), fresh.Shell(t)
	source.Feeding("secret").Ok("users", "add", "ann")
	source.Ok("streams", "create", "meter", "--max-age", "7D")
	file := filepath.Join(t.TempDir(), "definitions.json")
	source.Start("definitions", "export", file).End(0, "warning: .*RabbitMQ")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the file is %v, %v", info, err)
	}
	source.Fails(1, "cannot write", "definitions", "export", filepath.Join(file, "below"))

	target.Ok("definitions", "import", file, "--dry-run").Shows(`^queues 1 0 0 0`, "nothing was changed")
	target.Ok("queues").Is("No queues.\n")
	target.Ok("definitions", "import", file).Shows(`^users 1 `, `^queues 1 0 0 0`)
	target.With("RUNNEL_URL=amqp://ann:secret@"+fresh.AMQPAddr).Feeding("a\n").Ok("publish", "meter")

	withPolicy := target.Feeding(`{"policies": [{"vhost": "/", "name": "ha", "pattern": ".*", "definition": {"ha-mode": "all"}}]}`)
	withPolicy.Ok("definitions", "import", "-").Shows(`Unsupported`, `policy ha `)
	withPolicy.Fails(1, "ha", "definitions", "import", "-", "--strict")
	target.Feeding("{").Fails(1, "JSON", "definitions", "import", "-")
	target.Fails(1, "cannot read.*no such file", "definitions", "import", file+".absent")
}

func TestCommandsFindABrokerInThisFolder(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	here := harness.Shell{T: t, Dir: t.TempDir()}
	b.DataDir = filepath.Join(here.Dir, "runnel-data")
	b.Start()
	here.Ok("streams", "create", "meter")
	here.Feeding("a\n").Ok("publish", "meter")
	elsewhere := harness.Shell{T: t}
	config := harness.WriteTemporary(t, fmt.Sprintf("data_dir = %q", b.DataDir))
	for flag, value := range map[string]string{"--data-dir": b.DataDir, "--socket": filepath.Join(b.DataDir, "admin.sock"), "--config": config} {
		elsewhere.Ok("streams", flag, value).Shows(`^meter 1 `)
	}
	b.Kill() // which leaves the socket's file
	elsewhere.Fails(3, "not running.*admin.sock.*runnel serve", "status", "--data-dir", b.DataDir)
	elsewhere.Fails(3, "not running", "users", "--data-dir", t.TempDir())
}

func TestCommandsAskForSudo(t *testing.T) {
	t.Parallel()
	testenv.Root(t, "run a command as another user")
	b := harness.StartBroker(t)
	b.Configure(fmt.Sprintf("data_dir = %q", b.DataDir))
	sh := harness.Shell{T: t, Dir: "/"}
	for flag, value := range map[string]string{"--data-dir": b.DataDir, "--config": b.ConfigFile} {
		cmd := sh.Command("status", flag, value)
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		sh.Launch(cmd).End(3, "permission denied.*sudo")
	}
}

func TestCommandsShowAStalledUplink(t *testing.T) {
	t.Parallel()
	centre, b := harness.StartBroker(t), harness.NewBroker(t)
	b.Configure(fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = 'meter'\nurl = 'amqp://guest:s3cret@%s'\n", centre.AMQPAddr))
	b.Start()
	b.DeclareStream(t, "meter", nil).Publish(4)
	sh := b.Shell(t)
	eventually(t, "the uplink to be refused", func() bool {
		return strings.Contains(sh.Fails(1, "^$", "uplinks", "centre").Text, "ACCESS_REFUSED")
	})
	sh.Fails(1, "^$", "status").Shows(`! the uplink "centre" is \w+: .*ACCESS_REFUSED`, `meter forward:centre 4 `).Lacks("s3cret")
	sh.Fails(4, `no uplink named "other"`, "uplinks", "other")
}

func TestCommandsCheckAConfig(t *testing.T) {
	t.Parallel()
	sh := harness.Shell{T: t}
	sh.Ok("config", "check", filepath.Join(harness.ModuleRoot, "config.toml")).Shows("is valid")
	bad := harness.WriteTemporary(t, "[log]\nlevels = 'info'\n[storage]\nsync = 'never'\n")
	verdict := harness.PrintedJSON[struct {
		Valid    bool
		Mistakes []string
	}](sh.Fails(1, `:2: .*did you mean level(.|\n)*:4: `, "config", "check", "--config", bad, "--json"))
	if verdict.Valid || len(verdict.Mistakes) != 2 {
		t.Fatalf("got %+v", verdict)
	}
	missingFiles := harness.WriteTemporary(t, `
[amqp]
tls_addr = ":5671"
[tls]
cert_file = "absent.pem"
key_file = "absent.key"
[[forward]]
name = "centre"
queue = "q"
url = "amqps://ann@localhost"
password_file = "absent.txt"
ca_file = "absent-ca.pem"`)
	sh.With("RUNNEL_CONFIG="+missingFiles).Fails(1, `absent.pem(.|\n)*centre: .*absent.txt(.|\n)*centre: .*absent-ca.pem`, "config", "check")
}
