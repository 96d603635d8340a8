//go:build clients

package admin

import (
	"net/http"
	"strings"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/test/harness"
)

// answer fills a dialog's fields, given as names and values in turn, and clicks a button.
func (p *tab) answer(button string, fields ...string) {
	p.t.Helper()
	for i := 0; i < len(fields); i += 2 {
		p.fill("dialog [name="+fields[i]+"]", fields[i+1])
	}
	p.choose("dialog", button)
}

// done waits for the dialog to close, and the page to say how it went.
func (p *tab) done(pattern string) {
	p.t.Helper()
	p.shows("dialog", "^$")
	p.shows("#outcome", pattern)
}

func pageManagesAQueue(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	jobs := &harness.Stream{T: t, Broker: b, Name: ".."} // which no browser can put in a path
	p := browser.openPage(t, b, "#/queues")
	p.choose("#search", "New queue")
	p.answer("Create", "name", jobs.Name, "arguments", "{x")
	p.shows("dialog .notice", "^Arguments: ")
	p.answer("Create", "arguments", `{"x-max-priority": "high"}`)
	p.shows("dialog .notice", "x-max-priority")
	p.pictures("new-queue")
	p.answer("Create", "arguments", `{"x-max-priority": 9}`)
	p.done("was created")
	p.shows(".title", `^\.\. classic queue · durable`)

	p.choose(".actions", "Publish")
	p.answer("Publish", "body", "by hand", "headers", `{"nanos": 4611686018427387905}`)
	p.done("was published")
	p.shows(".message", "nanos 4611686018427387905 by hand$")
	jobs.Publish(24)
	p.shows(".facts", "^Messages 25")
	p.choose("#browse", "Show")
	p.shows("#browse-status", "^20 messages")
	p.click("#browse-later:enabled") // a priority queue's offsets are too large for a JavaScript number
	p.shows("#browse-status", "^5 messages")

	p.choose(".actions", "Pause")
	p.shows("#view .notice", "It is paused")
	callAs(t, b, "guest", "GET", api.RouteQueue.Path("/", jobs.Name), 200, `"state":"paused"`)
	p.pictures("paused")
	p.choose(".actions", "Resume")
	p.shows("#view .notice", "^$")
	callAs(t, b, "guest", "GET", api.RouteQueue.Path("/", jobs.Name), 200, `"state":"running"`)

	// Enter, which may still be held down, chooses Cancel.
	p.choose(".actions", "Purge")
	p.shows("dialog", "25 waiting messages for good")
	p.pictures("purge")
	p.press("Enter")
	p.shows("dialog", "^$")
	jobs.ExpectCount(25)
	p.choose(".actions", "Purge")
	p.answer("Purge")
	p.done("was purged")
	jobs.ExpectCount(0)
	p.shows("#messages", "^$")

	worker, err := b.Dial(t, amqp091.Config{Properties: table{"connection_name": "worker"}})
	must(t, err)
	p.click(`nav a[href="#/connections"]`)
	p.fill("#search input", "worker")
	p.shows("tbody tr", "^worker[^\n]*$")
	p.pictures("connections")
	p.choose("tbody", "Close")
	p.shows("dialog", "connection of worker")
	p.answer("Close it")
	worker.ExpectClosed(320)

	p.done("was closed")
	p.eval("history.back()")
	p.choose(".actions", "Delete")
	p.answer("Delete")
	p.shows("#view", "There are no queues")
	jobs.Client().ExpectNoQueue(jobs.Name)
}

func pageManagesAStream(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := &harness.Stream{T: t, Broker: b, Name: "meter"}
	retention := api.RouteRetention.Path("/", s.Name)
	p := browser.openPage(t, b, "#/streams")
	p.choose("#search", "New stream")
	p.answer("Create", "name", s.Name, "max_length", "1,5")
	p.shows("dialog .notice", "whole number")
	p.answer("Create", "max_length", "100,000", "max_length_bytes", "0.5 GB")
	p.done("was created")
	s.Publish(2000)
	s.Bookmark("archive", nil, 500)

	p.choose(".actions", "Retention")
	p.answer("Next")
	p.shows("dialog .notice", "Nothing is changed")
	p.pictures("retention")
	p.answer("Next", "max_age", "7D", "max_length", "")
	p.shows("dialog", "Age: not set → 7D Messages: 100,000 → not set Messages beyond")
	p.pictures("retention-confirm")
	p.eval(`document.querySelector("dialog .danger").dispatchEvent(new MouseEvent("click", {detail: 2, bubbles: true, cancelable: true}))`)
	p.answer("Back")
	callAs(t, b, "guest", "GET", retention, 200, `"max_age":null,"max_length":100000,`)
	p.answer("Next")
	p.answer("Apply")
	p.done("was changed")
	callAs(t, b, "guest", "GET", retention, 200, `"max_age":"7D","max_length":null,"max_length_bytes":500000000,`)

	p.shows("li.lane", "^archive 1,500 behind")
	p.choose(".lane", "Move")
	p.answer("Next", "offset", "1,501")
	p.shows("dialog", "From offset 501 to offset 1,501")
	p.eval(`new MutationObserver(() => window.promised ||= document.body.textContent.includes("to catch up"))
		.observe(document.body, {subtree: true, childList: true, characterData: true})`)
	p.answer("Move")
	p.done("archive is at offset 1,501, 500 messages behind")
	p.shows(".lane", "archive 500 behind not moving")
	harness.ExpectEqual(t, "whether an absent reader was said to catch up", p.eval("Boolean(window.promised)"), "false")
	s.ExpectResume("archive", 1501)
	p.shows(".lane", "archive.*absent")
	b.Connect(t).Prefetch(1).ConsumeStream(s, "billing", nil)
	p.shows("li.lane", "^billing.*prefetch 1 · at [^ ]+\narchive.* Move Delete$")
	p.pictures("stream-actions")
	p.choose(".lane", "Delete")
	p.answer("Delete")
	p.done("was deleted")
	callAs(t, b, "guest", "GET", api.RouteBookmark.Path("/", s.Name, "archive"), 404)
}

func pageManagesExchanges(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "not \xff UTF-8", nil)
	p := browser.openPage(t, b, "#/exchanges")
	p.choose("#search", "New exchange")
	p.answer("Create", "name", "site/<b>")
	p.done("site/<b> was created")
	p.shows("#view", "^site/<b> topic exchange.*Nothing is bound")
	p.choose(".actions", "Publish")
	p.answer("Publish", "key", "hall.temp")
	p.shows("dialog .notice", "No queue took the message")
	p.pictures("publish")
	p.answer("Cancel")
	p.choose("#view", "Bind")
	p.answer("Bind", "destination", "amq.fanout", "kind", "e", "key", "#", "arguments", `{"note": 1}`)
	p.done("binding was made")

	p.click(`nav a[href="#/streams"]`)
	p.click(".stream h3 a")
	p.shows(".actions", "^Retention") // JSON cannot carry its name as a routing key
	p.choose("#view", "Bind")
	p.answer("Bind", "exchange", "site/<b>", "key", "hall.*")
	p.shows("tbody tr", `^site/<b> hall\.\* not . UTF-8 Unbind$`)
	p.click("tbody a")
	p.shows("tbody tr", "^site/<b> # note: 1 amq.fanout exchange Unbind\nsite/<b> hall")
	p.choose(".actions", "Publish")
	p.answer("Publish", "key", "hall.temp", "body", "21")
	p.done("was published")
	s.ExpectCount(1)
	p.pictures("exchange")

	p.choose("tbody", "Unbind")
	p.answer("Unbind")
	p.shows("tbody tr", "^site/<b> hall[^\n]*$")
	p.click(`nav a[href="#/exchanges"]`)
	p.shows("tbody tr", `^site/<b> topic durable 1\n\(default\) direct`)
	p.pictures("exchanges")
	p.click("tbody a")
	p.choose(".actions", "Delete")
	p.shows("dialog", "its 1 binding")
	p.answer("Delete")
	p.shows("tbody tr", `^\(default\)`)

	p.choose("#search", "New exchange")
	p.answer("Create", "name", "later", "type", "x-delayed-message", "arguments", `{"x-delayed-type": "topic"}`)
	p.choose(".actions", "Publish")
	p.answer("Publish", "headers", `{"x-delay": 3600000}`)
	p.shows(".facts", "Delayed 1")
	p.choose(".actions", "Delete")
	p.shows("dialog", "its 1 delayed message")
}

// putPolicy makes one for all queues.
func putPolicy(t *testing.T, b *harness.Broker, route api.Route, name, definition string) {
	t.Helper()
	body := strings.NewReader(`{"pattern": ".*", "apply-to": "queues", "definition": ` + definition + "}")
	request, err := http.NewRequest(http.MethodPut, "http://guest:guest@"+b.HTTPAddr+route.Path("/", name), body)
	must(t, err)
	response, err := http.DefaultClient.Do(request)
	must(t, err)
	response.Body.Close()
	harness.ExpectEqual(t, "the status for a new policy", response.StatusCode, http.StatusCreated)
}

func pageManagesPolicies(t *testing.T, browser *chromium) {
	b := harness.StartBroker(t)
	jobs := &harness.Stream{T: t, Broker: b, Name: "jobs"}
	_, err := jobs.Client().QueueDeclare(jobs.Name, true, false, false, false, nil)
	must(t, err)
	jobs.Publish(10)
	putPolicy(t, b, api.RouteOperatorPolicy, "ceiling", `{"max-length-bytes": 1000000}`)
	p := browser.openPage(t, b, "#/policies")
	p.choose("#search", "New policy")
	p.answer("Next", "name", "short", "pattern", "^jobs(", "definition", `{"max-length": 4}`)
	p.answer("Apply")
	p.shows("dialog .notice", "(?i)pattern")
	p.answer("Back")
	p.pictures("new-policy")
	p.answer("Next", "pattern", "^jobs")
	p.shows("dialog", "may delete messages")
	jobs.ExpectCount(10)
	p.answer("Apply")
	p.done("in force")
	jobs.AwaitCount(4, 4)
	p.shows("tbody tr", `^short \^jobs queues and streams 0 max-length: 4 Edit Delete\nceiling operator policy`)
	p.pictures("policies")

	p.eval(`location.hash = "#/queue?vhost=%2F&queue=jobs"`)
	p.shows(".double", "Policy short · ceiling · max-length: 4 · max-length-bytes: 1000000")
	p.click(".double a")
	p.shows("tbody tr", "^short[^\n]*$")
	p.choose("tbody", "Edit")
	p.answer("Next", "definition", `{"max-length": 2}`)
	p.answer("Apply")
	jobs.AwaitCount(2, 2)
	p.done("in force")
	p.choose("tbody", "Delete")
	p.answer("Delete")
	p.done("short was deleted")
	callAs(t, b, "guest", "GET", api.RoutePolicy.Path("/", "short"), 404)
}
