package admin

import (
	"bytes"
	"fmt"
	"os"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
)

// showsNumbers waits for the message browser to list the messages from first to last, by a step.
func (p *tab) showsNumbers(first, last, step int) {
	p.t.Helper()
	var want []string
	for number := first; number <= last; number += step {
		want = append(want, fmt.Sprint("message_id ", number))
	}
	p.shows(".properties div:first-child", "^"+strings.Join(want, "\n")+"$")
}

func (p *tab) browse(from, value, filter string) {
	p.t.Helper()
	p.fill("#browse [name=from]", from)
	if value != "" {
		p.fill("#browse [name="+from+"]", value)
	}
	p.fill("#browse [name=filter]", filter)
	p.click("#browse button")
}

func pageBrowsesAStream(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	headers := make([]table, 900)
	for i := range headers {
		headers[i] = table{"n": int64(i + 1), "nanos": int64(1<<62 + 1)}
		if (i+1)%30 == 0 {
			headers[i]["x-stream-filter-value"] = "peak"
		}
	}
	s.SendHeaders(headers...)
	p := browser.openPage(t, b, "#/queue?vhost=%2F&queue=meter")
	p.showsNumbers(881, 900, 1)
	p.shows(".properties", "4611686018427387905")
	p.click("#browse-earlier:enabled")
	p.showsNumbers(861, 880, 1)

	p.browse("offset", "95", "")
	p.showsNumbers(95, 114, 1)
	p.click("#browse-later:enabled")
	p.showsNumbers(115, 134, 1)

	p.browse("newest", "", "peak")
	p.showsNumbers(330, 900, 30)
	p.click("#browse-earlier:enabled")
	p.showsNumbers(30, 300, 30)
	p.shows("#browse-status", "10 matching messages, the oldest")
	p.browse("oldest", "", `{"n": 77}`)
	p.showsNumbers(77, 77, 1)
	p.browse("oldest", "", "nothing")
	p.shows("#browse-status", "No message matches")
	p.browse("oldest", "", `{"n":`)
	p.shows("#browse-status", "^Filter: ")

	boundary := time.Now().Truncate(time.Second).Add(time.Second)
	eventually(t, "the next second", func() bool { return time.Now().After(boundary) })
	s.Publish(3)
	inKolkata := boundary.In(time.FixedZone("", 5*3600+1800))
	p.browse("time", inKolkata.Format("2006-01-02T15:04:05"), "")
	p.showsNumbers(901, 903, 1)
	p.click("#browse-later:enabled")
	p.shows("#browse-status", "no more")
	s.Publish(2)
	p.click("#browse-later:enabled")
	p.showsNumbers(904, 905, 1)
}

// pageLocate finds a body in the newest segment.
func pageLocate(b *harness.Broker, body []byte) (path string, position int) {
	b.T.Helper()
	path = b.NewestSegment().Path
	contents, err := os.ReadFile(path)
	must(b.T, err)
	return path, bytes.Index(contents, body)
}

func pageBrowsesAcrossAGap(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(300)
	torn := harness.Noise(200)
	s.Send(message{Body: torn})
	b.Kill()
	path, position := pageLocate(b, torn)
	must(t, os.Truncate(path, int64(position+100)))
	s.Published--
	b.Start()
	s.Publish(305)
	p := browser.openPage(t, b, "#/queue?vhost=%2F&queue=meter")
	p.showsNumbers(586, 605, 1)
	p.browse("offset", "301", "")
	p.showsNumbers(301, 320, 1)
	p.shows("#messages .offset", `^[\d,]{5,}\n`)
	p.click("#browse-earlier:enabled")
	p.showsNumbers(281, 300, 1)
}

func pageBrowsesAQueue(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	jobs := &harness.Stream{T: t, Broker: b, Name: "jobs"}
	_, err := jobs.Client().QueueDeclare(jobs.Name, true, false, false, false, nil)
	must(t, err)
	jobs.Publish(25)
	b.Connect(t).Prefetch(2).ConsumeStream(jobs, "worker", nil)
	p := browser.openPage(t, b, "#/queue?vhost=%2F&queue=jobs")
	p.shows("tbody tr", "^worker 2 unacknowledged .* prefetch full")
	p.showsNumbers(3, 22, 1)
	p.click("#browse-later:enabled")
	p.showsNumbers(23, 25, 1)
	p.screenshot("queue", 1000)
	jobs.ExpectCount(23)
}
