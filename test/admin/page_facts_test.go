//go:build clients

package admin

import (
	"fmt"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const meterView = "#/queue?vhost=%2F&queue=meter"

func (p *tab) showsForm(pattern string) {
	p.t.Helper()
	p.await(`[...new FormData(document.querySelector("#browse")).values()].filter(Boolean).join(" ")`, pattern)
}

func pageKeepsItsPlace(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(1600)
	p := browser.openPage(t, b, meterView)
	p.showsNumbers(1581, 1600, 1)
	p.browse("offset", "1,501", "")
	p.showsNumbers(1501, 1520, 1)
	p.click("#browse-later:enabled")
	p.showsNumbers(1521, 1540, 1)
	p.showsForm("^offset 1521$")
	p.reload()
	p.showsNumbers(1521, 1540, 1)
	p.showsForm("^offset 1521$")

	expectNoList := func(status string) {
		t.Helper()
		p.shows("#browse-status", status)
		p.shows("#messages, #browser .pager button:enabled", "^$")
	}
	p.browse("oldest", "", `{"n":`)
	expectNoList("^Filter: ")
	p.eval("history.back()")
	p.showsNumbers(1521, 1540, 1)
	p.showsForm("^offset 1521$")

	// This stands in for a stream so long that the search does not end.
	p.eval(`(real => window.fetch = (url, options) => !String(url).includes("filter=rare&") ? real(url, options) :
		real(url, options).then(() => new Response('{"messages": [], "next_offset": 7, "end": false}')))(fetch)`)
	p.browse("oldest", "", "rare")
	p.click("#browse-stop")
	expectNoList("^Stopped")

	p.browse("newest", "", "")
	p.showsNumbers(1581, 1600, 1)
	s.Purge()
	p.shows("#browse-status", "no messages")
	p.shows("#messages", "^$")
}

func pageShowsCurrentValues(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", table{"x-stream-keep-last": true})
	c := s.Client()
	must(t, c.QueueBind(s.Name, "#", "amq.topic", false, nil))
	for n := range 44 {
		must(t, c.Publish("amq.topic", fmt.Sprint("hall.", n%22, ".temp"), false, false, message{Body: fmt.Appendf(nil, `{"celsius": %d}`, n)}))
	}
	must(t, c.Publish("amq.topic", "raw.blank", false, false, message{Body: []byte("\x0a\x20"), ContentType: "application/octet-stream"}))
	must(t, c.Publish("amq.topic", "raw.word", false, false, message{Body: []byte("on"), ContentType: "application/octet-stream"}))
	must(t, c.Publish("amq.topic", "raw.space", false, false, message{Body: []byte(" ")}))
	s.AwaitCount(47, 47)
	p := browser.openPage(t, b, meterView)
	p.shows(".facts", "Current values 25")
	p.shows(".message", `^hall.0.temp .* #23 .*\{"celsius": 22\}\n`)
	p.pictures("current-values")
	p.click("#browse-later:enabled")
	p.shows(".message .key", "^hall.20.temp\nhall.21.temp\nraw.blank\nraw.word\nraw.space$")
	p.reload()
	p.shows(".message .key", "^hall.20.temp\n")

	p.fill("#browse [name=key]", "raw.*")
	p.choose("#browse", "Show")
	p.shows(".body", `^00000 0a 20 \.\n00000 6f 6e on\n00000 20$`)
	p.choose(".message:nth-child(2)", "as text")
	p.shows(".body", "\non\n")
}

func pageShowsAQueuesUplink(t *testing.T, browser *chromium) {
	nowhere := testenv.NewRelay(t, "")
	b := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", nowhere.Addr()))
	q := &harness.Stream{T: t, Broker: b, Name: harness.UplinkQueue}
	_, err := q.Client().QueueDeclare(q.Name, true, false, false, false, nil)
	must(t, err)
	q.Publish(5)
	p := browser.openPage(t, b, "")
	p.shows(`[data-key="Queues"] tbody tr`, "^readings uplink down")
	p.click(`[data-key="Queues"] tbody a`)
	p.shows(`[data-key="Consumers"] tbody tr`, `^forward:centre .*uplink down Its uplink is down: \w`)
}

func pageShowsLinks(t *testing.T, browser *chromium) {
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	orders := centre.DeclareStream(t, "orders", nil)
	relay := testenv.NewRelay(t, centre.AMQPAddr)
	b := harness.StartUplinkEdge(t, harness.UplinkConfig("up", relay.Addr())+"live_first = true\n"+
		fmt.Sprintf("[[forward]]\nname = 'down'\ndirection = 'pull'\nqueue = 'orders'\nurl = 'amqp://guest:guest@%s'\n", centre.AMQPAddr))
	b.DeclareStream(t, orders.Name, nil)
	s := b.DeclareStream(t, harness.UplinkQueue, nil)
	s.Publish(3)
	orders.Publish(5)
	p := browser.openPage(t, b, "")
	const traffic = `.*Sent [1-9].*B .*Received [1-9].*B `
	p.shows(".uplink", "(?m)^up running pushes readings to amqp://.* Live lag 0 Backlog 0 In flight 0 Messages 3 "+traffic,
		"(?m)^down running pulls orders from amqp://.* Lag 0 Messages 5 "+traffic)
	relay.Point("")
	relay.Cut()
	p.shows("#notices", "The link up is not running")
	s.Publish(7)
	p.shows(".uplink", "(?m)^up down .* Live lag (7 Backlog 0|0 Backlog 7) ")
	p.pictures("links")
}

func pageShowsWhatAReaderMissed(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", harness.WithSmallSegments(table{"x-max-length": 10}))
	s.Publish(5)
	s.Bookmark("archive", nil, 3)
	s.PublishSized(500, 1000)
	b.KillAndRestart()
	missed := 505 - 3 - s.Inspect().Messages
	if missed < 100 {
		t.Fatalf("retention has taken only %d", missed)
	}
	p := browser.openPage(t, b, meterView)
	p.shows(".facts", fmt.Sprint("Dropped unread ", missed, " "))
	p.shows("li.lane", fmt.Sprint("^archive .* missed ", missed, " "))
	b.Shell(t).Ok("bookmarks").Shows(fmt.Sprint("it has missed ", missed, " messages$"))
}

func pageShowsTheWorstFirst(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	b.DeclareStream(t, "meter", nil).Publish(10_000)
	for n, offset := range []string{"8901", "8901", "8901", "8901", "8901", "8901", "101"} {
		b.Shell(t).Ok("bookmarks", "set", "meter", fmt.Sprint("reader-", n), offset)
	}
	p := browser.openPage(t, b, "#/queues")
	p.fill("#search input", "Met")
	p.shows("#view", "^Streams that match meter.* 1 more")
	p.shows("li.lane", "^reader-6 9,900 behind.*\nreader-0 1,100 behind")
	p.pictures("search")
}
