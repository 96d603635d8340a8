package link

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker"
	"runnel/internal/broker/queue"
	"runnel/internal/config"
	"runnel/test/support/clocktest"
	"runnel/test/support/testenv"
)

func TestASwallowedLinkIsRetriedForEver(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	relay := testenv.NewRelay(t, centre.addr)
	relay.Set(testenv.Link{Stalled: true})
	edge.uplinks.timing.connect = 500 * time.Millisecond
	edge.publish(100)
	edge.forward(uplinkTo(relay.Addr()))
	status := edge.await("several timeouts", func(s Status) bool { return s.Errors >= 3 })
	if status.State != Down || status.Lag != 100 || !strings.HasSuffix(status.LastError, "no answer within 500ms") {
		t.Errorf("got %+v", status)
	}
	relay.Set(testenv.Link{})
	edge.awaitSent(100)
	centre.expect(span(1, 100))
}

func TestASilentLinkIsNoticedEvenWhileAWriteIsStuck(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	relay := testenv.NewRelay(t, centre.addr)
	edge.uplinks.timing.heartbeat, edge.uplinks.timing.silence = time.Second, 2*time.Second
	slow := uplinkTo(relay.Addr())
	slow.MaxBytesPerSecond = 100
	edge.forward(slow)
	edge.awaitSent(0)
	edge.send("", "q", amqp091.Publishing{Body: make([]byte, 1<<20)})
	edge.expectInFlight(1, 1)
	relay.Set(testenv.Link{Stalled: true})
	edge.awaitState(Down, "the link is silent")

	relay.Set(testenv.Link{})
	edge.forward(uplinkTo(relay.Addr()))
	edge.awaitSent(1)
	centre.expect(span(1, 1))
}

func TestALargeMessageOnASlowLinkIsNotTakenForSilence(t *testing.T) {
	t.Parallel()
	const bytesPerSecond, seconds = 200_000, 5
	for name, c := range map[string]struct {
		link testenv.Link
		cap  int64
	}{
		"behind a deep buffer": {link: testenv.Link{BytesPerSecond: bytesPerSecond}},
		"under the cap":        {cap: bytesPerSecond},
	} {
		t.Run(name, func(t *testing.T) {
			t.Parallel()
			edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
			relay := testenv.NewRelay(t, centre.addr)
			relay.Set(c.link)
			timing := &edge.uplinks.timing
			timing.heartbeat, timing.silence, timing.answer = 2*time.Second, 4*time.Second, 2*time.Second
			body := bytes.Repeat([]byte("0123456789"), bytesPerSecond*seconds/10)
			edge.send("", "q", amqp091.Publishing{Body: body})
			entry := uplinkTo(relay.Addr())
			entry.MaxBytesPerSecond = c.cap
			began := time.Now()
			edge.forward(entry)
			status := edge.awaitSent(1)
			if took := time.Since(began); took < seconds*time.Second-paceStep {
				t.Errorf("it took only %v", took)
			}
			if status.Errors != 0 || status.ForwardedBytes != int64(len(body)) || !bytes.Equal(centre.read("q")[0].Body, body) {
				t.Errorf("got %+v, or a different body", status)
			}
		})
	}
}

func TestAStepOfTheBrokersClockNeitherDropsALinkNorHidesSilence(t *testing.T) {
	t.Parallel()
	const year = 365 * 24 * time.Hour
	wall := clocktest.New()
	withClock := func(options *broker.Options) { options.Clock = wall }
	edge, centre := newBoxWith(t, asStream, withClock), newBoxWith(t, asStream, withClock)
	relay := testenv.NewRelay(t, centre.addr)
	edge.uplinks.timing.heartbeat, edge.uplinks.timing.silence = 2*time.Second, 4*time.Second
	edge.forward(uplinkTo(relay.Addr()))
	for i, step := range []time.Duration{0, year, -2 * year} {
		wall.StepWall(step)
		time.Sleep(queue.TickInterval) // at which the brokers read their clocks
		edge.publish(1)
		edge.awaitSent(int64(i + 1))
	}
	if relay.Accepted() != 1 {
		t.Errorf("there were %d connections", relay.Accepted())
	}
	relay.Set(testenv.Link{Stalled: true})
	edge.awaitState(Down, "the link is silent")
}

func TestAFullRunnelBlocksTheUplinkWithoutDroppingIt(t *testing.T) {
	t.Parallel()
	edge := newBoxWith(t, asStream)
	centre := newBoxWith(t, asStream, func(options *broker.Options) { options.Config.Storage.Budget = 1 << 20 })
	edge.uplinks.timing.heartbeat, edge.uplinks.timing.silence = 2*time.Second, 4*time.Second
	edge.forward(uplinkTo(centre.addr))
	edge.send("", "q", amqp091.Publishing{Body: make([]byte, 1<<20)})
	edge.awaitSent(1)
	edge.publish(5)
	edge.awaitState(Blocked, "storage.budget")
	edge.await("longer than a silence", func(s Status) bool { return s.State != Blocked || time.Since(s.Since) > 5*time.Second })
	_, err := centre.queue("q").Purge()
	must(t, err)
	if status := edge.awaitSent(6); status.Errors != 0 {
		t.Errorf("got %+v, want no errors", status)
	}
	centre.expect(span(2, 6))
}

func TestCutsNeitherLoseNorRepeat(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		const rounds, each = 8, 500
		centre := newBoxWith(t, asStream)
		relay := testenv.NewRelay(t, centre.addr)
		relay.Set(testenv.Link{Delay: 20 * time.Millisecond})
		edge.forward(uplinkTo(relay.Addr()))
		for round := range int64(rounds) {
			edge.publish(each)
			// Their confirms are then still on the way back.
			eventually(t, "messages to arrive", func() bool {
				count, _ := centre.queue("q").Counts()
				return count > round*each+1
			})
			relay.Cut()
		}
		edge.awaitSent(rounds * each)
		centre.expect(span(1, rounds*each))
	})
}

func TestThePasswordFileIsReadAtEachAttemptAndNeverShown(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	entry := uplinkTo(centre.addr)
	entry.URLs[0], entry.PasswordFile = config.Secret("amqp://guest@"+centre.addr), filepath.Join(t.TempDir(), "password")
	edge.publish(1)
	edge.forward(entry)
	edge.awaitState(Down, "cannot read password_file")
	must(t, os.WriteFile(entry.PasswordFile, []byte("hunter2\n"), 0o600))
	if status := edge.awaitState(Down, "cannot connect"); strings.Contains(fmt.Sprint(status), "hunter2") {
		t.Errorf("got %+v", status)
	}
	must(t, os.WriteFile(entry.PasswordFile, []byte("guest\r\n"), 0o600))
	edge.awaitSent(1)
}

func TestApplyLeavesUnchangedUplinksAlone(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	centre.declare("first", asStream)
	centre.declare("second", asStream)
	steadyRelay := testenv.NewRelay(t, centre.addr)
	entries := func(routingKey string) []config.Forward {
		steady, changing := uplinkTo(steadyRelay.Addr()), uplinkTo(centre.addr)
		steady.RoutingKey = new("q")
		changing.Name, changing.RoutingKey = "changing", &routingKey
		return []config.Forward{changing, steady}
	}
	edge.publish(2)
	edge.forward(entries("first")...)
	edge.awaitSent(2)
	edge.forward(entries("second")...)
	edge.publish(3)
	edge.awaitSent(3)
	edge.forward(entries("")[1])
	edge.publish(4)
	edge.awaitSent(9)
	centre.expect(span(1, 9))
	if first, second := len(centre.read("first")), len(centre.read("second")); first != 2 || second != 3 || steadyRelay.Accepted() != 1 {
		t.Errorf("the changed uplink sent %d and %d, and the other connected %d times", first, second, steadyRelay.Accepted())
	}
}

func TestAnUplinkSaysThatItsQueueIsPaused(t *testing.T) {
	forEachKind(t, func(t *testing.T, edge *box) {
		centre := newBoxWith(t, asStream)
		must(t, edge.queue("q").SetPaused(true))
		edge.publish(3)
		edge.uplinks.timing.answer = 200 * time.Millisecond
		edge.forward(uplinkTo(centre.addr))
		edge.awaitState(Waiting, "is paused")
		must(t, edge.queue("q").SetPaused(false))
		edge.await("the messages to go", func(s Status) bool { return s.State == Running && s.Lag == 0 })
		centre.expect(span(1, 3))
	})
}
