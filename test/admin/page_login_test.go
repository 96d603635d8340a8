//go:build clients

package admin

import (
	"testing"

	"runnel/internal/api"
	"runnel/test/harness"
)

// TestBrowsersActOnThePage has the longer of the page's tests.
func TestBrowsersActOnThePage(t *testing.T) {
	inOneBrowser(t, map[string]func(*testing.T, *chromium){
		"logging in and out":                     pageLogsInAndOut,
		"what a user may not do":                 pageOffersOnlyWhatIsAllowed,
		"the life of a queue":                    pageManagesAQueue,
		"retention and bookmarks":                pageManagesAStream,
		"exchanges and bindings":                 pageManagesExchanges,
		"policies":                               pageManagesPolicies,
		"the list, the form and the address":     pageKeepsItsPlace,
		"current values, and bodies in hex":      pageShowsCurrentValues,
		"a classic queue whose uplink is down":   pageShowsAQueuesUplink,
		"links both ways":                        pageShowsLinks,
		"an overtaken reader, after a restart":   pageShowsWhatAReaderMissed,
		"the worst of seven, and finding things": pageShowsTheWorstFirst,
	})
}

// pictures checks that the view fits a phone, and leaves the tab at a laptop's size.
func (p *tab) pictures(name string) {
	p.t.Helper()
	p.screenshot(name, 1300)
	p.expectFitsAPhone()
	p.await(`(d => d.scrollWidth <= d.clientWidth)(document.querySelector("dialog"))`, "true")
	p.screenshot(name+"-phone", 1900)
	p.resize(desktopWidth, 800)
}

// addUser gives it its name as its password.
func addUser(t *testing.T, b *harness.Broker, name string, options ...string) {
	t.Helper()
	b.Shell(t).Feeding(name + "\n").Ok(append([]string{"users", "add", name}, options...)...)
}

func pageLogsInAndOut(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	b.DeclareStream(t, "meter", nil).Send(message{Body: []byte("a secret")})
	addUser(t, b, "sensor")
	addUser(t, b, "ann", "--role", "administrator")
	p := browser.openLoginForm(t, b, "#/queue?vhost=%2F&queue=meter")
	p.shows("#login", "^Log in User Password")
	p.logIn("ann", "wrong")
	p.shows("#login-problem", "wrong name or password")
	p.pictures("login")
	p.logIn("sensor", "sensor")
	p.shows("#login-problem", "'sensor' has no role")
	p.logIn("ann", "ann")
	p.shows(".body", "^a secret$")
	p.reload()
	p.shows("footer", "logged in as ann")

	other := p.sibling()
	other.visit("http://" + b.HTTPAddr + "/#/streams")
	other.shows(".stream", "^meter")
	token := p.eval("Object.values(localStorage)")
	p.choose("header", "Log out")
	for _, each := range []*tab{p, other} {
		each.shows("#login", "^Log in User")
		each.await(`/meter|a secret|\bann\b/.test(document.body.textContent) + " " + localStorage.length`, "^false 0$")
	}
	p.await(`fetch("page/snapshot", {headers: {"X-Runnel-Session": "`+token+`"}}).then(answer => answer.status)`, "401")

	p.logIn("ann", "ann")
	other.shows(".stream", "^meter")
	other.visit("about:blank")
	p.choose(".actions", "Purge")
	b.Shell(t).Feeding("another\n").Ok("users", "password", "ann")
	p.shows("#login-problem", "password or role has changed")
	p.shows("#notices, dialog, #messages", "^$")
	p.logIn("ann", "another")
	p.shows(".body", "^a secret$")
}

func pageOffersOnlyWhatIsAllowed(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(2)
	s.Bookmark("archive", nil, 1)
	must(t, s.Client().QueueBind("meter", "#", "amq.topic", false, nil))
	putPolicy(t, b, api.RoutePolicy, "capped", `{"max-length": 100}`)
	addUser(t, b, "watcher", "--role", "monitoring")
	p := browser.openLoginForm(t, b, "")
	p.logIn("watcher", "watcher")
	for _, view := range [][2]string{
		{"queue?vhost=%2F&queue=meter", "archive.*amq.topic"}, {"streams", "1 to 1 of 1"}, {"queues", "no queues"}, {"exchanges", "amq.match"},
		{"exchange?vhost=%2F&exchange=amq.topic", "amq.topic # meter"}, {"policies", "capped"}, {"connections", "guest"},
	} {
		p.eval(`location.hash = "#/` + view[0] + `"`)
		p.shows("#view", view[1])
		p.shows("button", "^Log out$")
	}
}
