package admin

import (
	"encoding/json"
	"fmt"
	"io/fs"
	"net/url"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

func TestPage(t *testing.T) {
	t.Parallel()
	inOneBrowser(t, map[string]func(*testing.T, *chromium){
		"an empty broker says what to do":     pageOfEmptyBroker,
		"who is behind, and why":              pageShowsWhoIsBehind,
		"rates":                               pageShowsRates,
		"alarms and uplinks":                  pageShowsTrouble,
		"the broker goes away and comes back": pageOutlastsTheBroker,
		"damage and a wrong clock":            pageShowsOtherTrouble,
		"a leader and its follower":           pageOfACluster,
		"many queues":                         pageOfManyQueues,
		"MQTT":                                pageShowsMQTT,
		"the keyboard":                        pageByKeyboard,
		"browsing a stream":                   pageBrowsesAStream,
		"browsing across a gap":               pageBrowsesAcrossAGap,
		"browsing a queue":                    pageBrowsesAQueue,
		"names and bodies stay text":          pageShowsOnlyText,
		"another site":                        pageAndAnotherSite,
	})
}

// inOneBrowser shares a browser, which is slow to start, among a few tabs at a time.
func inOneBrowser(t *testing.T, tests map[string]func(*testing.T, *chromium)) {
	browser := startChromium(t)
	turns := make(chan struct{}, 4)
	var running sync.WaitGroup
	defer running.Wait()
	for name, test := range tests {
		turns <- struct{}{}
		running.Go(func() {
			defer func() { <-turns }()
			t.Run(name, func(t *testing.T) { test(t, browser) })
		})
	}
}

// openPage logs in as guest.
func (c *chromium) openPage(t *testing.T, b *harness.Broker, hash string) *tab {
	t.Helper()
	p := c.openLoginForm(t, b, hash)
	p.logIn("guest", "guest")
	p.shows("footer", "logged in as guest")
	return p
}

func (p *tab) logIn(user, password string) {
	p.t.Helper()
	p.fill("#login [name=username]", user)
	p.fill("#login [name=password]", password)
	p.click("#login button:enabled")
}

// openLoginForm visits the page. When the test ends, that must have thrown no
// error, broken no policy and asked no other server for anything.
func (c *chromium) openLoginForm(t *testing.T, b *harness.Broker, hash string) *tab {
	t.Helper()
	// This makes the go command drop its cached result when the page changes.
	must(t, filepath.WalkDir(filepath.Join(harness.ModuleRoot, "internal/front/admin/page"), func(path string, _ fs.DirEntry, _ error) error {
		_, err := os.Stat(path)
		return err
	}))
	p, host := c.newTab(t), b.HTTPAddr
	p.visit("http://" + host + "/" + hash)
	t.Cleanup(func() {
		for _, event := range p.events("Runtime.exceptionThrown") {
			t.Errorf("the page threw %s", event)
		}
		for _, event := range p.events("Log.entryAdded") {
			var logged struct{ Entry struct{ Source, Text string } }
			if must(t, json.Unmarshal(event, &logged)); logged.Entry.Source == "security" {
				t.Errorf("the browser says: %s", logged.Entry.Text)
			}
		}
		for _, event := range p.events("Network.requestWillBeSent") {
			var sent struct{ Request struct{ Method, URL string } }
			must(t, json.Unmarshal(event, &sent))
			// The browser draws a date field's icon from a data: address.
			if to, err := url.Parse(sent.Request.URL); err != nil || to.Host != host && to.Scheme != "data" {
				t.Errorf("the page sent %s %s", sent.Request.Method, sent.Request.URL)
			}
		}
	})
	return p
}

// expectFitsAPhone leaves the tab at a phone's size.
func (p *tab) expectFitsAPhone() {
	p.t.Helper()
	p.resize(phoneWidth, 740)
	p.await("document.documentElement.scrollWidth + ' ' + innerWidth", fmt.Sprintf("^%d %[1]d$", phoneWidth))
}

func pageOfEmptyBroker(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	p := browser.openPage(t, b, "")
	p.shows("header", "healthy")
	p.shows(".welcome", "holds nothing yet", "port "+strings.Split(b.AMQPAddr, ":")[1])
	p.screenshot("empty", 800)

	const background = "getComputedStyle(document.body).backgroundColor"
	p.colourScheme("dark")
	p.await(background, `^rgb\(\d\d, \d\d, \d\d\)`)
	p.colourScheme("light")
	p.await(background, `^rgb\(2\d\d, 2\d\d, 2\d\d\)`)
	p.expectFitsAPhone()

	p.shows(".welcome pre", "^runnel streams create meter\n")
	b.Shell(t).Ok("streams", "create", "meter")
	p.shows(".stream", "meter 0 messages.*no readers")
	p.shows(".welcome", "^$")
	p.click(`nav a[href="#/queues"]`)
	p.shows("#view", "There are no queues")
}

func pageShowsWhoIsBehind(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	b.DeclareStream(t, "a-quiet-one", nil)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(2000)
	s.Bookmark("archive", nil, 500)
	slow := b.Connect(t).Prefetch(10).ConsumeStream(s, "billing", nil)
	last := slow.ExpectRange(1, 10)
	b.Connect(t).ConsumeStream(s, "viewer", harness.From("next"))

	p := browser.openPage(t, b, "")
	p.shows(".stream h3", "^meter\na-quiet-one$")
	p.shows("li.lane", "^billing 2,000 behind not moving prefetch full .*until it acknowledges.\n"+
		"archive 1,500 behind not moving absent No consumer is connected.\nviewer no bookmark no lag caught up")
	p.await(`[...document.querySelectorAll(".position circle")].map(e => e.getAttribute("cx"))`, "^0%,25%,100%$")
	slow.AcknowledgeThrough(last)
	p.shows("li.lane", "billing 1,990 behind")
	p.expectFitsAPhone()

	p.click(".lane.bad .lag a")
	p.shows("#messages .offset", "^501\n")
	p.shows("li.lane", "billing.*offset 11 · 10 unacknowledged · prefetch 10")
	p.expectFitsAPhone()
	s.Delete()
	p.shows("#view", "no queue.*meter")
	p.shows("#browser", "^$")
}

func pageShowsRates(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.NewStream(t, nil)
	p := browser.openPage(t, b, "")
	const curves = `[...document.querySelectorAll(".plot svg")].map(e => e.ariaLabel + " " + e.querySelector(".curve.line0").getAttribute("d")).join("\n")`
	p.await(curves, `Messages: at most 0/s .* M[\d.]+,100.00L`)
	s.PublishSized(1000, 100)
	p.await(curves, `Messages: at most [1-9].*L[\d.]+,\d\d?\.`, `Data: at most [\d.,]+.KiB/s`)
	p.shows(".disk", `\d KiB used .* left`)
}

func pageShowsTrouble(t *testing.T, browser *chromium) {
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	relay := testenv.NewRelay(t, centre.AMQPAddr)
	b := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr()), "RUNNEL_STORAGE_BUDGET=16MiB")
	s := b.DeclareStream(t, harness.UplinkQueue, nil)
	s.Publish(3)
	p := browser.openPage(t, b, "")
	p.shows(".uplink", "^centre running pushes readings to amqp://.* Lag 0 .*Last success (just now|.* ago)")

	relay.Point("")
	relay.Cut()
	p.shows("#notices", "The link centre is not running")
	s.Publish(7)
	p.shows(".uplink", "^centre down .* Lag 7 .*Last error, ")
	p.shows("li.lane", "forward:centre.* 7 behind .*uplink down")
	p.shows("header", "needs a look")

	flood := b.Connect(t)
	go func() {
		for flood.Publish("", s.Name, false, false, message{Body: harness.Noise(256 * harness.KiB)}) == nil {
		}
	}()
	p.shows("#notices", "Publishers are blocked.*budget")
	p.shows("td.state", "blocked")
	p.await("document.title", "^blocked")
	p.screenshot("trouble", 1200)
	p.expectFitsAPhone()
	flood.Socket.Close()
}

func pageShowsOtherTrouble(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s, spoilt := b.DeclareStream(t, "meter", nil), harness.Noise(200)
	s.Publish(1)
	s.Send(message{Body: spoilt})
	s.Publish(1)
	path, position := pageLocate(b, spoilt)
	harness.FlipBit(t, path, position)
	p := browser.openPage(t, b, "#/queue?vhost=%2F&queue=meter")
	p.showsNumbers(1, 3, 2)
	p.shows("#notices", "^Damage in meter")

	p.eval("(real => Date.now = () => real() + 3 * 86400e3)(Date.now)")
	p.shows("#notices", "clock is 3 days behind yours")
	p.shows(".band", `^#1 · (just now|\d+ (s|min) ago)`)
}

func pageOutlastsTheBroker(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(500)
	// The relay keeps the page's address while the broker's changes.
	relay := testenv.NewRelay(t, b.HTTPAddr)
	p := browser.openPage(t, &harness.Broker{HTTPAddr: relay.Addr()}, "")
	p.shows(".plot .reading", "^0/s in")

	relay.Point("")
	b.Kill()
	p.shows("#notices", "does not answer")
	p.shows("header", "unreachable")
	p.shows(".stream", "meter 500 messages")

	b.Start()
	s.Publish(1000)
	relay.Point(b.HTTPAddr)
	p.shows("#login", "the broker has restarted")
	p.logIn("guest", "guest")
	p.shows(".stream", "meter 1,500 messages")
	p.shows("#notices", "^$")
	// The counters began again, and their difference is no rate.
	p.await(`document.querySelector(".plot svg").ariaLabel`, "at most 0/s")
}

func pageOfManyQueues(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	c := b.Connect(t)
	for i := range 10_000 {
		_, err := c.QueueDeclare(fmt.Sprintf("sensor-%05d", i), false, false, false, true, nil)
		must(t, err)
	}
	must(t, c.Publish("", "sensor-07777", false, false, message{}))
	p := browser.openPage(t, b, "")
	p.shows("tbody tr", "^sensor-07777 no consumer 1 ")
	p.click(`.heading a[href="#/queues"]`)
	p.shows(".pager", "1 to 50 of 10,000")
	p.click(".pager a:last-child")
	p.shows("td.name", "^sensor-00049\n")
	p.fill("#search input", "R-0999")
	p.shows(".pager", "1 to 10 of 10")
	p.shows("td.name", "^sensor-09990\n")
	p.screenshot("queues", 800)
	p.expectFitsAPhone()
	p.fill("#search input", "nothing & more")
	p.shows("#view", "None of the 10,000 queues")
}

func pageByKeyboard(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	first, second := b.DeclareStream(t, "first", nil), b.DeclareStream(t, "second", nil)
	first.Publish(1)
	first.Bookmark("reader", nil, 1)
	second.SendHeaders(table{"x-stream-filter-value": "peak"}, nil)
	second.Bookmark("reader", nil, 1)
	p := browser.openPage(t, b, "")
	p.tabTo(`nav a[href="#/streams"]`)
	p.press("Enter")
	p.shows("#search", "Furthest behind")
	p.shows(".stream h3", "^second\nfirst$")
	p.tabTo(".stream h3 a")

	// The focus stays on its link while the streams change places.
	first.Publish(500)
	p.shows(".stream h3", "^first\nsecond$")
	p.press("Enter")
	p.shows("h1", "^second$")
	p.shows("#browse-status", "^2 messages")
	p.tabTo("#browse [name=filter]")
	p.call("Input.insertText", table{"text": "peak"}, nil)
	p.press("Enter")
	p.shows("#browse-status", "^1 matching message")
}
