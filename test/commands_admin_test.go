package test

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
)

// It calls every command that only looks, as text and as JSON, and also runs on the 32-bit builds.
func TestCommandsEveryView(t *testing.T) {
	t.Parallel()
	centre := startBroker(t)
	copied := centre.declareStream(t, "meter", nil)
	b := newBroker(t)
	b.configure(fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = 'meter'\nurl = %q\n", centre.url()))
	b.start()
	sh := b.shell(t)
	sh.ok("streams", "create", "meter", "--max-age", "7D", "--max-length-bytes", "5GiB")
	sh.ok("queues", "create", "jobs")
	sh.feeding(numberedLines(1, 20)).ok("publish", "meter")
	sh.feeding("a\nb\n").ok("publish", "jobs")
	sh.ok("tail", "meter", "--bookmark", "billing", "--count", "5").is(numberedLines(1, 5))
	slow := b.connect(t).prefetch(3)
	deliveries, err := slow.Consume("meter", "slow", false, false, false, false, from("first"))
	must(t, err)
	for range 3 {
		receive(t, "a delivery", deliveries)
	}
	must(t, slow.QueueBind("meter", "power.#", "amq.topic", false, nil))
	copied.awaitArrivals(20)
	eventually(t, "the uplink to have its confirms", func() bool {
		j := sh.start("uplinks", "--json")
		return j.awaitExit(t) == 0 && printedJSON[[]api.Uplink](printed{t, j.out.text()})[0].Lag == 0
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
		"connections":                       {`^` + slow.socket.LocalAddr().String() + ` guest running no 1`},
		"users":                             {`^guest administrator yes /$`},
		"users permissions":                 {`^guest \.\* \.\* \.\*$`},
		"vhosts":                            {`^/ 22`},
		"uplinks":                           {`^centre meter \S+ running 0 20 \d+.* ago`},
		"definitions export":                {`"x-max-length-bytes": 5368709120`},
		"config check " + b.configFile:      {`is valid`},
		"version":                           {`^runnel \S+ \(go`},
		"tail meter --from -1 --no-follow ": {`^20$`},
	} {
		text, json := sh.start(strings.Fields(line)...), sh.start(strings.Fields(line+" --json")...)
		printed{t, text.end(0)}.shows(patterns...).lacks("guest:guest")
		if printedJSON[any](printed{t, json.end(0)}) == nil {
			t.Errorf("%s --json printed null", line)
		}
	}
}

func TestCommandsForQueuesAndStreams(t *testing.T) {
	t.Parallel()
	b := startBroker(t)

	parallel(t, "a queue's life", func(t *testing.T) {
		sh, c := b.shell(t), b.connect(t)
		create := []string{"queues", "create", "jobs", "--argument", "x-max-priority:=5", "--argument", "x-dead-letter-exchange=failed"}
		sh.ok(create...).shows(`^Created the queue "jobs"`)
		sh.ok(create...).shows(`exists already`)
		sh.fails(1, "x-(max-priority|dead-letter-exchange)", "queues", "create", "jobs")
		_, err := c.QueueDeclare("jobs", true, false, false, false, table{"x-max-priority": 5, "x-dead-letter-exchange": "failed"})
		must(t, err)

		sh.feeding("a\nb\n").ok("publish", "jobs")
		sh.fails(1, "not a stream", "streams", "delete", "jobs")
		sh.fails(1, "empty|messages", "queues", "delete", "jobs", "--if-empty")
		sh.ok("queues", "purge", "jobs").shows(`held 2 messages`)
		_, err = c.Consume("jobs", "", false, false, false, false, nil)
		must(t, err)
		sh.fails(1, "in use|consumer", "queues", "delete", "jobs", "--if-unused")
		sh.ok("queues", "delete", "--if-empty", "jobs", "--json").shows(`"messages": 0`)
		for _, verb := range []string{"show", "purge", "delete"} {
			sh.fails(4, "jobs", "queues", verb, "jobs")
		}
		sh.fails(4, "absent", "queues", "create", "jobs", "--vhost", "absent")
	})

	parallel(t, "retention changes in place", func(t *testing.T) {
		sh := b.shell(t)
		sh.ok("streams", "create", "kept", "--segment-size", "16KiB", "--max-age", "1h", "--retain-for", "a,b")
		sh.feeding(strings.Repeat(strings.Repeat("x", kib)+"\n", 100)).ok("publish", "kept")
		sh.ok("streams", "retention", "kept", "--max-length", "20").shows(`keeps up to 1h, 20 messages; waits for a, b\.`)
		sh.ok("streams", "retention", "kept", "--retain-for", "none", "--max-age", "none").shows(`keeps up to 20 messages\.`)
		eventually(t, "old segments to go", func() bool {
			return printedJSON[api.Queue](sh.ok("streams", "show", "kept", "--json")).Messages <= 20+perSmallSegment
		})
		sh.fails(2, `--max-age: bad value "7d"`, "streams", "retention", "kept", "--max-age", "7d")
		sh.fails(2, `"none" for no limit`, "streams", "retention", "kept", "--max-length", "0")
		sh.ok("streams", "purge", "kept")
		sh.ok("streams", "show", "kept").shows(`^Messages 0$`, `^Next offset 101$`)
	})

	parallel(t, "bookmarks", func(t *testing.T) {
		s, sh := b.newStream(t, nil), b.shell(t)
		s.publish(10)
		for position, want := range map[string]string{"next": "11, 0", "first": "1, 10", "-3": "8, 3", "2001-02-03": "1, 10", "1h": "1, 10"} {
			sh.ok("bookmarks", "set", s.name, "a/b c", position).shows(`at offset ` + want + ` messages behind`)
		}
		sh.ok("bookmarks", "set", s.name, "a/b c", "4")
		s.expectResume("a/b c", 4)
		s.awaitConsumers(0)
		sh.fails(2, "POSITION", "bookmarks", "set", s.name, "a/b c", "soon")
		sh.ok("bookmarks", "delete", s.name, "a/b c").shows(`was at offset 4`)
		sh.fails(4, "a/b c", "bookmarks", "delete", s.name, "a/b c")
		sh.ok("bookmarks", "list", s.name, "--json").is("[]\n")
	})

	parallel(t, "names stay text", func(t *testing.T) {
		sh := b.shell(t)
		for _, name := range []string{"..", "--json", "a/b?c#d%2F", "x\x1b[2J\t\u202e\u009b"} {
			sh.ok("streams", "create", "--", name).lacks("\x1b", "\u202e", "\u009b")
			_, err := b.connect(t).QueueDeclarePassive(name, true, false, false, false, nil)
			must(t, err)
			for _, args := range [][]string{{"streams"}, {"queues", "--json"}, {"streams", "show", "--", name}, {"streams", "delete", "--", name}} {
				sh.ok(args...).lacks("\x1b", "\u202e", "\u009b", "\t")
			}
			_, err = b.connect(t).QueueDeclarePassive(name, true, false, false, false, nil)
			expectError(t, err, amqp091.NotFound)
		}
	})
}

func TestCommandsCloseConnections(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh := b.shell(t)
	named, err := b.dial(t, amqp091.Config{Properties: table{"connection_name": "pump\x1b"}})
	must(t, err)
	byAddress, spared := b.connect(t), b.connect(t)
	sh.ok("connections").shows(`pump\\x1b$`)

	sh.fails(2, "say which", "connections", "close")
	sh.fails(4, "no connection matches", "connections", "close", "--user", "nobody")
	sh.ok("connections", "close", "pump\x1b", "--reason", "new & better").is("Closed 1 connection.\n")
	named.expectClosed(amqp091.ConnectionForced, "new & better")
	sh.ok("connections", "close", byAddress.socket.LocalAddr().String()).is("Closed 1 connection.\n")
	byAddress.expectClosed(amqp091.ConnectionForced)
	spared.roundTrip()
	sh.ok("connections", "close", "--all")
	spared.expectClosed(amqp091.ConnectionForced)
}

func TestCommandsForUsers(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	sh, s := b.shell(t), b.newStream(t, nil)
	as := func(password, vhost string) shell {
		return sh.with("RUNNEL_URL=amqp://ann@"+b.amqpAddr+vhost, "RUNNEL_PASSWORD="+password).feeding("line\n")
	}
	httpStatus := func(password string) int {
		request, err := http.NewRequest(http.MethodGet, "http://"+b.httpAddr+"/api/overview", nil)
		must(t, err)
		request.SetBasicAuth("ann", password)
		response, err := (&http.Transport{DisableKeepAlives: true}).RoundTrip(request)
		must(t, err)
		defer response.Body.Close()
		return response.StatusCode
	}

	sh.fails(2, "password is empty", "users", "add", "ann")
	sh.feeding("one").fails(2, "unknown role", "users", "add", "ann", "--role", "boss")
	sh.feeding("one").fails(2, "read pattern", "users", "add", "ann", "--read", "(")
	sh.feeding("one").fails(4, "absent", "users", "add", "ann", "--vhost", "absent")
	sh.feeding("one\n").ok("users", "add", "ann").shows(`^Connect to amqp://ann@` + b.amqpAddr + `$`)
	sh.feeding("two\n").fails(1, "exists already", "users", "add", "ann")
	as("one", "").ok("publish", s.name)

	if httpStatus("one") == http.StatusOK {
		t.Fatal("a user without a role may use HTTP")
	}
	sh.ok("users", "role", "ann", "monitoring")
	sh.with("RUNNEL_PASSWORD=two").ok("users", "password", "ann")
	sh.feeding("two").fails(4, "nobody", "users", "password", "nobody")
	as("one", "").fails(3, "ACCESS_REFUSED", "publish", s.name)
	if status := httpStatus("two"); status != http.StatusOK {
		t.Fatalf("HTTP answered %d to a monitoring user", status)
	}

	sh.ok("users", "grant", "ann", "--read", "^stream").shows(`configure nothing, write to nothing and read '\^stream'`)
	as("two", "").ok("tail", s.name, "--no-follow").is("line\n")
	as("two", "").fails(1, "ACCESS_REFUSED", "publish", s.name)

	sh.ok("vhosts", "create", "site/1", "--description", "the roof")
	sh.ok("vhosts", "create", "site/1").shows("exists already")
	sh.ok("streams", "create", "far", "--vhost", "site/1")
	as("two", "/site%2F1").fails(3, "NOT_ALLOWED", "publish", "far")
	sh.ok("users", "grant", "ann", "--vhost", "site/1")
	as("two", "").ok("publish", "far", "--vhost", "site/1")
	sh.ok("vhosts").shows(`^site/1 1 the roof$`)
	sh.ok("streams").shows(`^VHOST NAME`, `^site/1 far 1`)
	sh.ok("streams", "--vhost", "/").lacks("far")
	sh.ok("users").shows(`^ann monitoring yes /, site/1$`)
	sh.ok("users", "--json").lacks("hash")
	sh.ok("users", "revoke", "ann")
	sh.ok("users", "permissions", "ann").shows(`\AUSER.*\nann site/1 \.\* \.\* \.\*\n\z`)
	as("two", "").fails(3, "NOT_ALLOWED", "publish", s.name)
	sh.ok("vhosts", "delete", "site/1").shows("held 1 message")
	sh.fails(4, "site/1", "vhosts", "delete", "site/1")

	sh.ok("users", "password", "ann", "--no-password")
	sh.ok("users").shows(`^ann monitoring no -$`)
	sh.ok("users", "delete", "ann")
	sh.fails(4, "ann", "users", "delete", "ann")
}

func TestCommandsMoveDefinitions(t *testing.T) {
	t.Parallel()
	old, fresh := startBroker(t), startBroker(t)
	source, target := old.shell(t), fresh.shell(t)
	source.feeding("secret").ok("users", "add", "ann")
	source.ok("streams", "create", "meter", "--max-age", "7D")
	file := filepath.Join(t.TempDir(), "definitions.json")
	source.start("definitions", "export", file).end(0, "warning: .*RabbitMQ")
	if info, err := os.Stat(file); err != nil || info.Mode().Perm() != 0o600 {
		t.Fatalf("the file is %v, %v", info, err)
	}
	source.fails(1, "cannot write", "definitions", "export", filepath.Join(file, "below"))

	target.ok("definitions", "import", file, "--dry-run").shows(`^queues 1 0 0 0`, "nothing was changed")
	target.ok("queues").is("No queues.\n")
	target.ok("definitions", "import", file).shows(`^users 1 `, `^queues 1 0 0 0`)
	target.with("RUNNEL_URL=amqp://ann:secret@"+fresh.amqpAddr).feeding("a\n").ok("publish", "meter")

	withPolicy := target.feeding(`{"policies": [{"vhost": "/", "name": "ha", "pattern": ".*", "definition": {"ha-mode": "all"}}]}`)
	withPolicy.ok("definitions", "import", "-").shows(`Unsupported`, `policy ha `)
	withPolicy.fails(1, "ha", "definitions", "import", "-", "--strict")
	target.feeding("{").fails(1, "JSON", "definitions", "import", "-")
	target.fails(1, "cannot read.*no such file", "definitions", "import", file+".absent")
}

func TestCommandsFindABrokerInThisFolder(t *testing.T) {
	t.Parallel()
	b := newBroker(t)
	here := shell{t: t, dir: t.TempDir()}
	b.dataDir = filepath.Join(here.dir, "runnel-data")
	b.start()
	here.ok("streams", "create", "meter")
	here.feeding("a\n").ok("publish", "meter")
	elsewhere := shell{t: t}
	config := writeTemporary(t, fmt.Sprintf("data_dir = %q", b.dataDir))
	for flag, value := range map[string]string{"--data-dir": b.dataDir, "--socket": filepath.Join(b.dataDir, "admin.sock"), "--config": config} {
		elsewhere.ok("streams", flag, value).shows(`^meter 1 `)
	}
	b.kill() // which leaves the socket's file
	elsewhere.fails(3, "not running.*admin.sock.*runnel serve", "status", "--data-dir", b.dataDir)
	elsewhere.fails(3, "not running", "users", "--data-dir", t.TempDir())
}

func TestCommandsAskForSudo(t *testing.T) {
	t.Parallel()
	if os.Geteuid() != 0 {
		t.Skip("only root can run a command as another user")
	}
	b := startBroker(t)
	b.configure(fmt.Sprintf("data_dir = %q", b.dataDir))
	sh := shell{t: t, dir: "/"}
	for flag, value := range map[string]string{"--data-dir": b.dataDir, "--config": b.configFile} {
		cmd := sh.command("status", flag, value)
		cmd.SysProcAttr.Credential = &syscall.Credential{Uid: 65534, Gid: 65534}
		sh.launch(cmd).end(3, "permission denied.*sudo")
	}
}

func TestCommandsShowAStalledUplink(t *testing.T) {
	t.Parallel()
	centre, b := startBroker(t), newBroker(t)
	b.configure(fmt.Sprintf("[[forward]]\nname = 'centre'\nqueue = 'meter'\nurl = 'amqp://guest:s3cret@%s'\n", centre.amqpAddr))
	b.start()
	b.declareStream(t, "meter", nil).publish(4)
	sh := b.shell(t)
	eventually(t, "the uplink to be refused", func() bool {
		return strings.Contains(sh.fails(1, "^$", "uplinks", "centre").text, "ACCESS_REFUSED")
	})
	sh.fails(1, "^$", "status").shows(`! the uplink "centre" is \w+: .*ACCESS_REFUSED`, `meter forward:centre 4 `).lacks("s3cret")
	sh.fails(4, `no uplink named "other"`, "uplinks", "other")
}

func TestCommandsCheckAConfig(t *testing.T) {
	t.Parallel()
	sh := shell{t: t}
	sh.ok("config", "check", filepath.Join(moduleRoot, "config.toml")).shows("is valid")
	bad := writeTemporary(t, "[log]\nlevels = 'info'\n[storage]\nsync = 'never'\n")
	verdict := printedJSON[struct {
		Valid    bool
		Mistakes []string
	}](sh.fails(1, `:2: .*did you mean level(.|\n)*:4: `, "config", "check", "--config", bad, "--json"))
	if verdict.Valid || len(verdict.Mistakes) != 2 {
		t.Fatalf("got %+v", verdict)
	}
	missingFiles := writeTemporary(t, `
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
	sh.with("RUNNEL_CONFIG="+missingFiles).fails(1, `absent.pem(.|\n)*centre: .*absent.txt(.|\n)*centre: .*absent-ca.pem`, "config", "check")
}
