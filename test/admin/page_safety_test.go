package admin

import (
	"encoding/json"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

const pageMarkup = `"'><img src=x onerror="window.ran=1"><script>window.ran=1</script>`

func pageShowsOnlyText(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	c, err := b.Dial(t, amqp091.Config{Properties: table{"connection_name": pageMarkup, "product": pageMarkup}})
	must(t, err)
	// Each stream's name, and how it must look.
	names := [][2]string{
		{pageMarkup, pageMarkup},
		{"..", ".."},
		{"a&queue=b #%2F+?/", "a&queue=b #%2F+?/"},
		{"not \xff UTF-8", "not \ufffd UTF-8"},
		{"not \xfe UTF-8", "not \ufffd UTF-8"},
		{"turned \u202eround\tand\x00", `turned \u202eround\u0009and\u0000`},
		{strings.Repeat("W", 255), strings.Repeat("W", 255)},
	}
	for i, name := range names {
		s := b.DeclareStream(t, name[0], table{pageMarkup: pageMarkup})
		s.Send(
			message{Body: fmt.Appendf(nil, "%s of stream %d", pageMarkup, i), ContentType: "text/html", Headers: table{pageMarkup: table{"inner": pageMarkup}}},
			message{Body: []byte("\xff\x00<b>")},
			message{Body: []byte("\x01\x02")},
			message{Body: []byte(strings.Repeat("x", 5000) + "the end")})
		c.NewChannel().ConsumeStream(s, pageMarkup, nil)
	}
	markup := regexp.QuoteMeta(pageMarkup)
	p := browser.openPage(t, b, "")
	expectNothingRan := func() {
		t.Helper()
		harness.ExpectEqual(t, "what markup did", p.eval(`[window.ran, document.querySelectorAll("main img, main script").length]`), ",0")
		p.expectFitsAPhone()
	}
	p.shows(".who", markup)
	expectNothingRan()
	// Connections are in the order of their ports, so it may be on any line, and not among the overview's few.
	p.click(`nav a[href="#/connections"]`)
	p.shows("td.name", "(?m)^"+markup+".*"+markup)
	expectNothingRan()

	p.click(`nav a[href="#/streams"]`)
	p.shows(".pager", fmt.Sprint("of ", len(names)))
	opened := map[int]bool{}
	for _, link := range strings.Fields(p.eval(`[...document.querySelectorAll(".stream h3 a")].map(a => a.hash).join(" ")`)) {
		p.eval(`location.hash = "#/streams"`)
		p.click(fmt.Sprintf(`h3 a[href=%q]`, link))
		var i int
		_, err := fmt.Sscan(strings.TrimPrefix(p.shows(".body", "^"+markup+" of stream"), pageMarkup+" of stream"), &i)
		must(t, err)
		opened[i] = true
		p.shows("h1", "^"+regexp.QuoteMeta(names[i][1])+"$")
		expectNothingRan()
	}
	harness.ExpectEqual(t, "the streams that were opened", len(opened), len(names))
	p.shows(".properties", markup+` \{"inner":`)
	p.shows(".hex", `^00000 ff 00 3c 62 3e \.\.<b>\n00000 01 02 \.\.$`)
	p.click(".message .more")
	p.shows(".body", "xthe end$")
	p.screenshot("odd-names-phone", 2600)

	// Should a change ever build markup from text, the browser refuses it.
	other := p.sibling()
	other.visit("http://" + b.HTTPAddr + "/")
	other.shows("footer", "guest")
	other.await(`(async () => { document.body.innerHTML = "<p>" })().catch(String)`, "TrustedHTML")
}

// pageAndAnotherSite serves a page of another origin to a browser that has a session, and remembers a password for the API.
func pageAndAnotherSite(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(1)
	origin := "http://" + b.HTTPAddr
	publish := origin + "/api/exchanges/%2F/amq.default/publish"
	const body = `{"routing_key":"meter","payload":"="}`
	site := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if r.Header.Get("Cookie") != "" || r.Header.Get("X-Runnel-Session") != "" {
			t.Errorf("another port of the host was sent %v", r.Header)
		}
		before, after, _ := strings.Cut(body, "=")
		fmt.Fprintf(w, `<!doctype html><iframe src="%s/" onload="window.framed = true"></iframe>
			<form method="post" enctype="text/plain" action="%s"><input name='%s' value='%s'><button>Go</button></form>`, origin, publish, before, after)
	}))
	defer site.Close()

	own := browser.openPage(t, b, "").sibling()
	own.visit("http://guest:guest@" + b.HTTPAddr + "/metrics")
	own.shows("body", "runnel_healthy")
	own.visit(origin + "/")
	own.shows("footer", "guest")
	post := fmt.Sprintf(`fetch(%q, {method: "POST", mode: "no-cors", credentials: "include", body: %q}).then(r => r.status, String)`, publish, body)
	harness.ExpectEqual(t, "the status for the broker's own origin", own.eval(post), "200")
	s.ExpectCount(2)

	p := own.sibling()
	p.visit(site.URL)
	p.await("window.framed", "true")
	var frames struct {
		FrameTree struct {
			ChildFrames []struct {
				Frame struct{ UnreachableURL string }
			}
		}
	}
	p.call("Page.getFrameTree", nil, &frames)
	tree, _ := json.Marshal(frames)
	if children := frames.FrameTree.ChildFrames; len(children) != 1 || children[0].Frame.UnreachableURL == "" {
		t.Errorf("the page was shown in another site's frame: %s", tree)
	}
	harness.ExpectEqual(t, "what the other site finds stored", p.eval(`document.cookie + localStorage.length`), "0")
	p.eval(post)
	for _, request := range []string{
		`fetch("%s/page/snapshot", {credentials: "include"})`,
		`fetch("%s/page/contents?vhost=%%2F&queue=meter", {credentials: "include", method: "DELETE", headers: {"X-Runnel-Session": ""}})`,
		`fetch("%s/metrics", {credentials: "include", mode: "no-cors"})`,
		`fetch("%s/api/queues/%%2F/meter", {credentials: "include", method: "DELETE"})`,
	} {
		harness.ExpectEqual(t, request, p.eval(fmt.Sprintf(request, origin)+`.then(() => "answered", () => "refused")`), "refused")
	}
	p.click("button")
	p.shows("body", "another site may not")
	s.ExpectCount(2)

	// The password that the browser remembers does not undo a logout.
	own.choose("header", "Log out")
	own.reload()
	own.shows("#login", "^Log in")
}
