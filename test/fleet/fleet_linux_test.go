package fleet

import (
	"bytes"
	"flag"
	"fmt"
	"os"
	"slices"
	"strconv"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/readings"
	"runnel/test/support/testenv"
)

var (
	siteCount = flag.Int("sites", 8, "the number of sites")
	backlog   = flag.Int("readings", 500, "the readings that each site makes during the outage")
	useTLS    = flag.Bool("tls", false, "connect with TLS, for which the centre's limits.max_connections is set")
)

const (
	centreBytes = 128 << 20
	// readingsPerRound is how many readings there are to a round of commands: one for each site, and one for all.
	readingsPerRound = 100
	oneWay           = 50 * time.Millisecond
)

var must = testenv.Must

func TestMain(m *testing.M) { os.Exit(testenv.RunWithPlainBinary(m, &harness.Binary)) }

type fleet struct {
	t      *testing.T
	centre *harness.Broker
	group  string
	relay  *testenv.Relay
	sites  []*site
	// measured counts each site's readings, and rounds those of commands.
	measured, rounds int
	// commandBytes counts the bodies that have to cross a link.
	commandBytes int64
}

func newFleet(t *testing.T) *fleet {
	f := &fleet{t: t, centre: harness.NewBroker(t, "GOMEMLIMIT="), group: testenv.NewMemoryGroup(t, centreBytes), relay: testenv.NewRelay(t, "")}
	scheme, caFile := "amqp", ""
	if *useTLS {
		secure := harness.NewTLSBroker(t, "GOMEMLIMIT=", fmt.Sprint("RUNNEL_LIMITS_MAX_CONNECTIONS=", 2**siteCount+100))
		f.centre, scheme, caFile = secure.Broker, "amqps", secure.Dir+"/ca"
	}
	f.startCentre()
	f.connect()
	f.relay.Set(testenv.Link{Delay: oneWay})
	c := f.centre.Connect(t)
	for _, stream := range []string{"readings", "commands"} {
		must(t, c.DeclareStream(stream, nil))
		must(t, c.QueueBind(stream, stream+".#", "amq.topic", false, nil))
	}
	for i := range *siteCount {
		name := fmt.Sprint("site", i)
		f.centre.MustCallAPI(t, "PUT", "users/"+name, harness.Table{"password": password, "tags": ""})
		f.centre.Grant(t, name, "/", "^$", `^amq\.topic$`, "^commands$")
		f.centre.MustCallAPI(t, "PUT", "topic-permissions/%2F/"+name, harness.Table{"exchange": "amq.topic", "write": `^readings\.{username}\.`, "read": "^$"})
		f.sites = append(f.sites, startSite(t, uint64(i), name, scheme, f.relay.Addr(), caFile))
	}
	return f
}

func (f *fleet) startCentre() { f.centre.StartThrough(testenv.EnterGroup(f.group), nil) }

func (f *fleet) connect() {
	if *useTLS {
		f.relay.Point(f.centre.AMQPSAddr)
	} else {
		f.relay.Point(f.centre.AMQPAddr)
	}
}

func command(to string, round int) string {
	return fmt.Sprintf(`{"to":%q,"round":%d,"set":{"interval":%d}}`, to, round, 5+round*7%50)
}

// work makes so many readings at each site, and the commands that go with them.
func (f *fleet) work(count int) {
	c := f.centre.Confirming(f.t)
	for range count / readingsPerRound {
		f.rounds++
		for _, s := range f.sites {
			must(f.t, c.Publish("amq.topic", "commands."+s.name, false, false, harness.Persistent(command(s.name, f.rounds))))
			f.commandBytes += int64(len(command(s.name, f.rounds)) + len(command("all", f.rounds)))
		}
		c.Route("amq.topic", "commands.all", harness.Persistent(command("all", f.rounds)))
	}
	f.measured += count
	for _, s := range f.sites {
		s.measure(count)
	}
}

// awaitAllInStep takes as long as messages move.
func (f *fleet) awaitAllInStep() {
	f.t.Helper()
	moved, movedAt := f.forwarded(), time.Now()
	for _, s := range f.sites {
		for !s.isInStep(2 * f.rounds) {
			time.Sleep(50 * time.Millisecond)
			if now := f.forwarded(); now != moved {
				moved, movedAt = now, time.Now()
			}
			if !f.centre.Running() || time.Since(movedAt) > testenv.Patience {
				f.t.Fatalf("%s has not caught up (the centre runs: %v): %+v", s.name, f.centre.Running(), s.links.Statuses())
			}
		}
	}
}

func (f *fleet) forwarded() (count int64) {
	for _, s := range f.sites {
		for _, status := range s.links.Statuses() {
			count += status.Forwarded
		}
	}
	return count
}

func (f *fleet) bytes() (up, down int64) {
	for _, s := range f.sites {
		siteUp, siteDown := s.bytes()
		up, down = up+siteUp, down+siteDown
	}
	return up, down
}

// usage returns the centre's peak resident memory and the processor time that it has had.
func (f *fleet) usage() (peak string, processor time.Duration) {
	proc := "/proc/" + strconv.Itoa(f.centre.Cmd.Process.Pid)
	status, err := os.ReadFile(proc + "/status")
	must(f.t, err)
	_, peak, _ = strings.Cut(string(status), "VmHWM:")
	kiB, err := strconv.Atoi(strings.Fields(peak)[0])
	must(f.t, err)
	stat, err := os.ReadFile(proc + "/stat")
	must(f.t, err)
	for _, field := range bytes.Fields(stat[bytes.LastIndexByte(stat, ')'):])[12:14] { // in user mode, and in the kernel
		ticks, err := strconv.Atoi(string(field))
		must(f.t, err)
		processor += time.Duration(ticks) * 10 * time.Millisecond
	}
	return fmt.Sprintf("%.1f MiB", float64(kiB)/1024), processor
}

func (f *fleet) checkReadings() {
	t, c := f.t, f.centre.Connect(f.t)
	want := len(f.sites) * f.measured
	stream, err := c.QueueDeclarePassive("readings", true, false, false, false, nil)
	must(t, err)
	harness.ExpectEqual(t, "the readings at the centre", stream.Messages, want)
	must(t, c.Qos(4096, 0, false))
	deliveries, err := c.Consume("readings", "", false, false, false, false, nil)
	must(t, err)
	counts, byName := map[string]int{}, map[string]*site{}
	for _, s := range f.sites {
		byName[s.name] = s
	}
	patience := time.NewTimer(testenv.Patience)
	for i := range want {
		select {
		case <-patience.C:
			t.Fatalf("only %d readings could be read", i)
		case d := <-deliveries:
			name, _ := d.Headers["x-delivered-by"].(string)
			if byName[name] == nil {
				t.Fatalf("a reading has the headers %v", d.Headers)
			}
			counts[name]++
			key, body := byName[name].expected.Next()
			if d.RoutingKey != "readings."+name+"."+key || !bytes.Equal(d.Body, body) || d.Headers["x-origin"] != name {
				t.Fatalf("reading %d from %q is %s, with the key %s and the headers %v", counts[name], name, d.Body, d.RoutingKey, d.Headers)
			}
			if i%1024 == 0 {
				must(t, d.Ack(true))
				patience.Reset(testenv.Patience)
			}
		}
	}
	for _, s := range f.sites {
		harness.ExpectEqual(t, "the readings from "+s.name, counts[s.name], f.measured)
	}
}

func (f *fleet) checkCommands() {
	for _, s := range f.sites {
		var want []string
		for round := 1; round <= f.rounds; round++ {
			want = append(want, command(s.name, round), command("all", round))
		}
		if got := s.commands(); !slices.Equal(got, want) {
			f.t.Fatalf("%s has the commands\n%v, want\n%v", s.name, got, want)
		}
	}
}

func TestAFleetReturnsFromAnOutage(t *testing.T) {
	f := newFleet(t)
	f.work(readingsPerRound)
	f.awaitAllInStep()

	// The outage begins with messages on their way, and the centre has forgotten every login by its end.
	f.work(readingsPerRound)
	f.relay.Point("")
	f.centre.Kill()
	f.relay.Cut()
	f.startCentre()
	f.commandBytes = 0
	f.work(*backlog)

	upBefore, downBefore := f.bytes()
	_, processorBefore := f.usage()
	began := time.Now()
	f.connect()
	for _, s := range f.sites {
		s.retry()
	}
	f.awaitAllInStep()
	took := time.Since(began)
	peak, processor := f.usage()
	up, down := f.bytes()
	up, down = up-upBefore, down-downBefore

	f.checkReadings()
	f.checkCommands()
	readingBytes := len(f.sites) * *backlog * readings.Bytes
	t.Logf("%d sites, each with %d readings and %d commands waiting, over a round trip of %v", len(f.sites), *backlog, *backlog/readingsPerRound*2, 2*oneWay)
	t.Logf("drained in %v; the centre took %v of processor time, and at most %s", took.Round(100*time.Millisecond), processor-processorBefore, peak)
	t.Logf("with logins, %d bytes up for %d of readings (%.2f), and %d down for %d of commands (%.2f)",
		up, readingBytes, float64(up)/float64(readingBytes), down, f.commandBytes, float64(down)/float64(f.commandBytes))
}
