package mqtt

import (
	"errors"
	"io"
	"net/http"
	"os"
	"regexp"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"runnel/test/harness"
	mq "runnel/test/support/mqtttest"
)

const (
	smallDisk  = "RUNNEL_STORAGE_BUDGET=4MiB"
	floodCount = 600
)

// padding makes floodCount messages more than twice smallDisk.
var padding = " " + string(harness.Noise(16*harness.KiB))

var flood = sync.OnceValue(func() []byte {
	return mq.V311.Flood(message{Topic: "a", Payload: padding, QoS: 1}, floodCount)
})

func numberOf(m message) int {
	digits, _, _ := strings.Cut(m.Payload, " ")
	n, _ := strconv.Atoi(digits)
	return n
}

// metric takes a name with any labels, and returns 0 if there is no such sample.
func (s site) metric(name string) (sum float64) {
	s.t.Helper()
	request, err := http.NewRequest("GET", "http://guest:guest@"+s.HTTPAddr+"/metrics", nil)
	must(s.t, err)
	request.Close = true
	response, err := http.DefaultClient.Do(request)
	must(s.t, err)
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	must(s.t, err)
	for _, sample := range regexp.MustCompile(`(?m)^`+regexp.QuoteMeta(name)+` (\S+)$`).FindAllSubmatch(text, -1) {
		value, err := strconv.ParseFloat(string(sample[1]), 64)
		must(s.t, err)
		sum += value
	}
	return sum
}

// fillDisk returns a publisher that is blocked, with messages on "a" still to send.
func (s site) fillDisk(o mq.Options) *mq.Raw {
	s.t.Helper()
	data := flood()
	r := o.In(mq.V311).ConnectRaw(s.t)
	r.SendInBackground(data)
	eventually(s.t, "the alarm", func() bool { return s.metric("runnel_alarm") > 0 })
	return r
}

func expectFlood(r *mq.Raw) {
	r.T.Helper()
	n := 0
	r.Drain(func(m message) bool {
		n++
		if numberOf(m) != n {
			r.T.Fatalf("got message %d, want %d", numberOf(m), n)
		}
		return n < floodCount
	})
}

// expectAcks takes those of a flood, from a message on.
func expectAcks(r *mq.Raw, first int) {
	r.T.Helper()
	for id := first; id <= floodCount; {
		// A client that is not being read is sent PINGRESP, so that it stays.
		if p := r.Expect(mq.PUBACK, mq.PINGRESP); p.Kind == mq.PUBACK {
			if int(p.ID) != id {
				r.T.Fatalf("got %v, want ID %d", p, id)
			}
			id++
		}
	}
}

func TestAFullDiskBlocksPublishersUntilTheBacklogIsRead(t *testing.T) {
	s := start(t, smallDisk)
	s.session("away").Subscribe("a", 1).Disconnect()
	o := s.guest().WithWill("a", "taken for dead")
	o.KeepAlive = 2
	publisher, acknowledged := s.fillDisk(o), 0
	// It is not read, so its silence must not count against it.
	for until := time.Now().Add(3500 * time.Millisecond); ; {
		p, err := publisher.ReadWithin(time.Until(until))
		if errors.Is(err, os.ErrDeadlineExceeded) {
			break
		}
		must(t, err)
		acknowledged = max(acknowledged, int(p.ID))
	}
	if acknowledged > floodCount/2 {
		t.Fatalf("%d messages were acknowledged, which is more than fits", acknowledged)
	}
	expectFlood(s.rawSession("away"))
	expectAcks(publisher, acknowledged+1)
}

func TestWhatNeedsNoRoomGoesOnDuringAnAlarm(t *testing.T) {
	s := start(t, smallDisk)
	s.session("away").Subscribe("a", 1).Disconnect()
	s.client().Retain("state", "retained")
	s.fillDisk(s.guest())
	c := s.session("new").Subscribe("live", 1).Subscribe("state", 1)
	c.Expect("retained")
	s.guest().WithWill("unheard", "m").Connect(t).Put("live", 0, "passing").Disconnect()
	c.Expect("passing")
}

// A worker that answers what it reads must not wait for room that only its own acknowledgements can make.
func TestABlockedPublishersAcknowledgementsCount(t *testing.T) {
	s := start(t, smallDisk)
	s.session("worker").Subscribe("a", 1).Disconnect()
	s.session("away").Subscribe("reply", 1).Disconnect()
	s.fillDisk(s.guest())
	worker := s.rawSession("worker")
	worker.Publish(message{Topic: "reply", Payload: "blocked", QoS: 1, ID: 1})
	for last := 0; last < floodCount; {
		if p := worker.Expect(mq.PUBLISH, mq.PUBACK, mq.PINGRESP); p.Kind == mq.PUBLISH {
			last = numberOf(p.Message)
			worker.Ack(mq.PUBACK, p.ID)
		}
	}
	s.session("away").Expect("blocked")
}

func TestEndingASessionMakesRoom(t *testing.T) {
	s := start(t, smallDisk)
	s.session("away").Subscribe("a", 1).Disconnect()
	publisher := s.fillDisk(s.guest())
	s.guest().Named("away").Connect(t)
	expectAcks(publisher, 1)
}

func TestABrokerStartsAndServesOnAFullDisk(t *testing.T) {
	s := start(t, smallDisk)
	s.client().Retain("b", "retained")
	s.session("away").Subscribe("a", 1).Disconnect()
	publisher := s.fillDisk(s.guest().WithWill("b", "will"))
	s.Kill()
	acknowledged := 0
	for _, p := range publisher.AwaitHangUp() {
		acknowledged = max(acknowledged, int(p.ID))
	}
	s.Start()
	s.client().Subscribe("b", 1).Expect("retained")
	n := 0
	s.rawSession("away").Drain(func(m message) bool {
		n++
		harness.ExpectEqual(t, "the number", numberOf(m), n)
		return n < acknowledged
	})
}

func TestDropOldestCountsAndLogsWhatASessionLoses(t *testing.T) {
	s := start(t, smallDisk, "RUNNEL_STORAGE_WHEN_FULL=drop-oldest")
	s.client().Retain("b", "retained")
	s.session("away").Subscribe("a", 1).Disconnect()
	publisher := s.in(mq.V311).raw()
	publisher.SendInBackground(flood())
	expectAcks(publisher, 1)
	s.AwaitLine(t, "WARN", "dropp|delet")

	received, last := 0, 0
	s.rawSession("away").Drain(func(m message) bool {
		if received > 0 && numberOf(m) != last+1 {
			t.Fatalf("message %d came after %d", numberOf(m), last)
		}
		received, last = received+1, numberOf(m)
		return last < floodCount
	})
	eventually(t, "every drop to be counted", func() bool {
		return int(s.metric(`runnel_mqtt_dropped_total{cause="disk_full"}`)) == floodCount-received
	})
	s.KillAndRestart()
	s.session("away").ExpectPresent(true).Subscribe("b", 1)
	s.client().Subscribe("b", 1).Expect("retained")
}

// Were the log kept whole for it, one forgotten session would stop the site.
func TestAnAbsentSessionHoldsOnlyWhatItMatches(t *testing.T) {
	s := start(t, smallDisk)
	s.session("away").Subscribe("rare", 1).Disconnect()
	s.client().Put("rare", 1, "kept")
	reader, publisher := s.rawSession("reader").Subscribe("a", 1), s.in(mq.V311).raw()
	publisher.SendInBackground(flood())
	expectFlood(reader)
	s.session("away").Expect("kept")
}

func TestReplacedRetainedMessagesFreeTheirRoom(t *testing.T) {
	s := start(t, smallDisk)
	s.client().Retain("rare", "kept")
	publisher := s.in(mq.V311).raw()
	publisher.SendInBackground(mq.V311.Flood(message{Topic: "a", Payload: padding, QoS: 1, Retain: true}, floodCount))
	expectAcks(publisher, 1)
	s.KillAndRestart()
	s.client().Subscribe("rare", 1).Expect("kept")
	harness.ExpectEqual(t, "the number", numberOf(s.client().Subscribe("a", 1).Next()), floodCount)
}

func TestOnlyQoS0IsDroppedForASlowSubscriberAndThatIsCounted(t *testing.T) {
	s := start(t).in(mq.V311)
	const count = 2000
	slow, publisher := s.raw().Subscribe("+", 1), s.raw()
	publisher.Send(mq.V311.Flood(message{Topic: "passing", Payload: padding}, count))
	publisher.SendInBackground(mq.V311.Flood(message{Topic: "kept", Payload: padding, QoS: 1}, floodCount))
	expectAcks(publisher, 1)

	received, last := map[string]int{}, map[string]int{}
	slow.Drain(func(m message) bool {
		if numberOf(m) <= last[m.Topic] {
			t.Fatalf("message %d of %q came after %d", numberOf(m), m.Topic, last[m.Topic])
		}
		received[m.Topic]++
		last[m.Topic] = numberOf(m)
		return last["kept"] < floodCount
	})
	slow.Ping()
	harness.ExpectEqual(t, "messages of QoS 1", received["kept"], floodCount)
	if dropped := int(s.metric(`runnel_mqtt_dropped_total{cause="slow"}`)); dropped == 0 || dropped+received["passing"] != count {
		t.Fatalf("of %d messages %d arrived, and %d count as dropped", count, received["passing"], dropped)
	}
}

func TestQoS0BetweenClientsTouchesNoDisk(t *testing.T) {
	s := start(t)
	c, publisher := s.session("id").Subscribe("a", 1), s.client()
	publisher.Put("a", 0, "first")
	c.Expect("first")
	before := harness.Fingerprint(t, s.DataDir)
	publisher.Put("a", 0, mq.Numbers(1, 100))
	c.Expect(mq.Numbers(1, 100))
	harness.ExpectEqual(t, "the data folder", harness.Fingerprint(t, s.DataDir), before)
}

func TestStatusNamesTheSessionsThatHoldTheMostDisk(t *testing.T) {
	s := start(t)
	s.session("hoarder").Subscribe("#", 1).Disconnect()
	s.session("modest").Subscribe("small", 1).Disconnect()
	s.client().Put("small", 1, "m").Publish(message{Topic: "large", Payload: string(harness.Noise(2 * harness.MiB)), QoS: 1})
	s.Restart()
	status := s.Shell(t).Ok("status").Shows("hoarder.* 2(\\.0)? MiB").Text
	if at := strings.Index(status, "modest"); at >= 0 && at < strings.Index(status, "hoarder") {
		t.Fatalf("the smaller session comes first:\n%s", status)
	}
}
