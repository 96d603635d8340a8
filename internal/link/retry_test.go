package link

import (
	"strings"
	"testing"
	"time"

	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/test/support/testenv"
)

func TestURLsAreTriedInTurn(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	first, second := testenv.NewRelay(t, ""), testenv.NewRelay(t, centre.addr)
	entry := uplinkTo(first.Addr())
	entry.URLs = append(entry.URLs, uplinkTo(second.Addr()).URLs...)
	edge.publish(3)
	edge.forward(entry)
	if status := edge.awaitSent(3); status.URL != "amqp://guest@"+second.Addr() || status.Errors != 1 {
		t.Errorf("got %+v", status)
	}
	first.Point(centre.addr)
	second.Point("")
	second.Cut()
	edge.publish(3)
	if status := edge.awaitSent(6); status.URL != "amqp://guest@"+first.Addr() {
		t.Errorf("got %+v", status)
	}
	centre.expect(span(1, 6))
}

func TestAURLThatRefusesTheLoginRestsWhileTheOthersAreTried(t *testing.T) {
	for name, url := range map[string]string{"password": "amqp://guest:wrong@ADDR", "virtual host": "amqp://guest:guest@ADDR/none"} {
		t.Run(name, func(t *testing.T) {
			forEachProtocol(t, func(t *testing.T, edge, centre *box) {
				refusing, cut := testenv.NewRelay(t, centre.addr), testenv.NewRelay(t, "")
				edge.uplinks.timing.lastRetry, edge.uplinks.timing.lastLoginRetry = time.Millisecond, time.Hour
				entry := uplinkTo(cut.Addr())
				entry.URLs = append(entry.URLs, config.Secret(strings.Replace(url, "ADDR", refusing.Addr(), 1)))
				began := time.Now()
				edge.forward(entry)
				eventually(t, "many attempts", func() bool { return cut.Accepted() > 50 })
				attempts := refusing.Accepted()
				// Its waits double, and the jitter takes at most a quarter.
				if least := (eager.firstRetry<<max(attempts-1, 0) - eager.firstRetry) * 3 / 4; attempts == 0 || attempts > 30 || time.Since(began) < least {
					t.Errorf("there were %d refused logins in %v", attempts, time.Since(began))
				}
				cut.Point(centre.addr)
				edge.awaitSent(0)
			})
		})
	}
}

// docs/uplink.md counts on this number.
func TestADayOfRefusedLoginsHasFewAttempts(t *testing.T) {
	attempts := 0
	for passed := time.Duration(0); passed < 24*time.Hour; attempts++ {
		passed += defaultTiming.loginDelay(attempts)
	}
	if attempts > 110 || attempts < 72 {
		t.Errorf("there were %d", attempts)
	}
}

func TestTheFarSidesHeartbeatDoesNotShortenTheLinks(t *testing.T) {
	forEachProtocol(t, func(t *testing.T, edge, centre *box) {
		entry := uplinkTo(centre.addr)
		entry.Heartbeat = 10 * time.Minute
		edge.forward(entry)
		before := edge.awaitSent(0)
		time.Sleep(1200 * time.Millisecond) // in which either end would beat twice
		if after := edge.status(); after.SentBytes != before.SentBytes || after.ReceivedBytes != before.ReceivedBytes {
			t.Errorf("got %+v, and then %+v", before, after)
		}
	}, func(options *broker.Options) { options.Config.AMQP.Heartbeat = time.Second })
}

func TestShovelsRunBesideTheConfigsLinks(t *testing.T) {
	t.Parallel()
	edge, centre := newBoxWith(t, asStream), newBoxWith(t, asStream)
	edge.publish(2)
	edge.forward(uplinkTo(centre.addr))
	edge.uplinks.ApplyShovels([]config.Forward{uplinkTo(centre.addr)})
	edge.awaitSent(2)
	eventually(t, "the shovel to say that its name is taken", func() bool {
		s := edge.uplinks.Statuses()[1]
		return s.Shovel && s.State == Waiting && strings.Contains(s.LastError, "has this name")
	})
	edge.forward()
	edge.publish(1)
	if status := edge.awaitSent(1); !status.Shovel {
		t.Errorf("got %+v", status)
	}
	centre.expect(span(1, 3))
}
