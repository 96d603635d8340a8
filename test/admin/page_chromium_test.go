package admin

import (
	"bufio"
	"bytes"
	"encoding/json"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"sync"
	"testing"
	"time"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// chromium is a headless browser, driven over its DevTools pipe.
type chromium struct {
	commands *os.File

	mu      sync.Mutex
	lastID  int
	waiting map[int]chan devtoolsMessage
	// events are kept by session.
	events map[string][]devtoolsMessage
}

type devtoolsMessage struct {
	ID             int
	SessionID      string
	Method         string
	Params, Result json.RawMessage
	Error          *struct{ Message string }
}

func startChromium(t *testing.T) *chromium {
	t.Helper()
	program := testenv.Program(t, "chromium")
	// Its helpers may still be writing when it has ended, which would fail t.TempDir.
	profile, err := os.MkdirTemp("", "runnel-chromium-")
	must(t, err)
	t.Cleanup(func() { _ = os.RemoveAll(profile) })
	cmd := exec.Command(program, "--headless", "--remote-debugging-pipe", "--user-data-dir="+profile,
		"--disable-gpu", "--disable-quic", "--no-first-run", "--disable-background-networking", "--disable-component-update", "--disable-sync",
		"--disable-dev-shm-usage", "--disable-renderer-backgrounding", "--disable-background-timer-throttling", "--hide-scrollbars",
		"--no-proxy-server", "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1")
	if os.Geteuid() == 0 {
		cmd.Args = append(cmd.Args, "--no-sandbox") // it refuses to start as root without
	}
	theirCommands, commands, err := os.Pipe()
	must(t, err)
	answers, theirAnswers, err := os.Pipe()
	must(t, err)
	cmd.ExtraFiles, cmd.WaitDelay = []*os.File{theirCommands, theirAnswers}, time.Second
	// It serves many tests, so it may outlive what StartProcess allows.
	var output bytes.Buffer
	cmd.Stderr = &output
	must(t, cmd.Start())
	theirCommands.Close()
	theirAnswers.Close()

	c := &chromium{commands: commands, waiting: map[int]chan devtoolsMessage{}, events: map[string][]devtoolsMessage{}}
	go c.listen(answers)
	t.Cleanup(func() {
		commands.Close() // at which it quits, and takes its helpers along
		defer time.AfterFunc(testenv.Patience, func() { _ = cmd.Process.Kill() }).Stop()
		if err := cmd.Wait(); t.Failed() {
			t.Logf("Chromium ended with %v, and said:\n%s", err, &output)
		}
	})
	return c
}

func (c *chromium) listen(answers *os.File) {
	defer answers.Close()
	for reader := bufio.NewReader(answers); ; {
		text, err := reader.ReadBytes(0)
		var m devtoolsMessage
		if err != nil || json.Unmarshal(text[:len(text)-1], &m) != nil {
			return
		}
		c.mu.Lock()
		if m.ID != 0 {
			c.waiting[m.ID] <- m
			delete(c.waiting, m.ID)
		} else {
			c.events[m.SessionID] = append(c.events[m.SessionID], m)
		}
		c.mu.Unlock()
	}
}

// tab is one page of the browser, with logins of its own.
type tab struct {
	t                *testing.T
	browser          *chromium
	context, session string
}

func (c *chromium) newTab(t *testing.T) *tab {
	t.Helper()
	var made struct{ BrowserContextID string }
	root := &tab{t: t, browser: c}
	root.call("Target.createBrowserContext", nil, &made)
	t.Cleanup(func() {
		root.call("Target.disposeBrowserContext", table{"browserContextId": made.BrowserContextID}, nil)
	})
	root.context = made.BrowserContextID
	return root.sibling()
}

// sibling opens another window, which remembers the same logins.
func (p *tab) sibling() *tab {
	p.t.Helper()
	var made struct{ TargetID, SessionID string }
	other := &tab{t: p.t, browser: p.browser, context: p.context}
	other.call("Target.createTarget", table{"url": "about:blank", "browserContextId": p.context, "newWindow": true}, &made)
	other.call("Target.attachToTarget", table{"targetId": made.TargetID, "flatten": true}, &made)
	other.session = made.SessionID
	for _, domain := range [...]string{"Runtime", "Log", "Network"} {
		other.call(domain+".enable", nil, nil)
	}
	other.call("Emulation.setFocusEmulationEnabled", table{"enabled": true}, nil)
	other.call("Emulation.setTimezoneOverride", table{"timezoneId": "Asia/Kolkata"}, nil) // to show up any mix of zones
	other.resize(desktopWidth, 800)
	return other
}

func (p *tab) try(method string, params table, result any) error {
	p.t.Helper()
	if params == nil {
		params = table{}
	}
	c, answered := p.browser, make(chan devtoolsMessage, 1)
	c.mu.Lock()
	c.lastID++
	c.waiting[c.lastID] = answered
	command := table{"id": c.lastID, "method": method, "params": params}
	c.mu.Unlock()
	if p.session != "" {
		command["sessionId"] = p.session
	}
	text, err := json.Marshal(command)
	must(p.t, err)
	_, err = c.commands.Write(append(text, 0))
	must(p.t, err)
	switch answer := testenv.Receive(p.t, "Chromium's answer to "+method, answered); {
	case answer.Error != nil:
		return fmt.Errorf("%s: %s", method, answer.Error.Message)
	case result != nil:
		return json.Unmarshal(answer.Result, result)
	}
	return nil
}

func (p *tab) call(method string, params table, result any) {
	p.t.Helper()
	must(p.t, p.try(method, params, result))
}

// events returns the parameters of every such event so far.
func (p *tab) events(method string) (params []json.RawMessage) {
	p.browser.mu.Lock()
	defer p.browser.mu.Unlock()
	for _, event := range p.browser.events[p.session] {
		if event.Method == method {
			params = append(params, event.Params)
		}
	}
	return params
}

const desktopWidth, phoneWidth = 1280, 360

func (p *tab) resize(width, height int) {
	p.t.Helper()
	p.call("Emulation.setDeviceMetricsOverride", table{"width": width, "height": height, "deviceScaleFactor": 1, "mobile": width == phoneWidth}, nil)
}

func (p *tab) colourScheme(scheme string) {
	p.t.Helper()
	p.call("Emulation.setEmulatedMedia", table{"features": []table{{"name": "prefers-color-scheme", "value": scheme}}}, nil)
}

func (p *tab) visit(url string) {
	p.t.Helper()
	p.call("Page.navigate", table{"url": url}, nil)
}

// tryEval returns what an expression gives, or promises, as a string.
func (p *tab) tryEval(expression string) (string, error) {
	p.t.Helper()
	var outcome struct {
		Result           struct{ Value string }
		ExceptionDetails *struct{ Exception struct{ Description string } }
	}
	err := p.try("Runtime.evaluate", table{"expression": "(async () => String(await (" + expression + ")))()", "awaitPromise": true, "returnByValue": true}, &outcome)
	if outcome.ExceptionDetails != nil {
		err = fmt.Errorf("%s: %s", expression, outcome.ExceptionDetails.Exception.Description)
	}
	return outcome.Result.Value, err
}

func (p *tab) eval(expression string) string {
	p.t.Helper()
	value, err := p.tryEval(expression)
	must(p.t, err)
	return value
}

// await waits until what an expression gives matches every pattern.
func (p *tab) await(expression string, patterns ...string) string {
	p.t.Helper()
	for deadline := time.Now().Add(testenv.Patience); ; time.Sleep(50 * time.Millisecond) {
		value, err := p.tryEval(expression) // which fails while a page loads
		if err == nil && harness.MatchesAll(value, patterns) {
			return value
		}
		if time.Now().After(deadline) {
			p.t.Fatalf("waited %v for %s to match %q; it is %.3000q (error: %v)\nexceptions: %s", testenv.Patience, expression, patterns, value, err, p.events("Runtime.exceptionThrown"))
		}
	}
}

// shows waits for the visible text of the elements that a selector finds: a line
// for each, with single spaces.
func (p *tab) shows(selector string, patterns ...string) string {
	p.t.Helper()
	return p.await(fmt.Sprintf(`[...document.querySelectorAll(%q)].filter(e => e.checkVisibility()).map(e => e.innerText.replace(/\s+/g, " ").trim()).join("\n")`, selector), patterns...)
}

func (p *tab) click(selector string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`(e => e.checkVisibility() && (e.click(), true))(document.querySelector(%q))`, selector), "true")
}

// choose clicks the first button with these words, within what a selector finds.
func (p *tab) choose(selector, words string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`([...document.querySelectorAll(%q)].find(e => e.checkVisibility() && e.textContent === %q).click(), true)`, selector+" button:enabled", words), "true")
}

func (p *tab) reload() {
	p.t.Helper()
	p.eval("window.old = true")
	p.call("Page.reload", nil, nil)
	p.await("window.old", "undefined")
}

// fill sets a field as its user would.
func (p *tab) fill(selector, value string) {
	p.t.Helper()
	p.await(fmt.Sprintf(`(e => {
		e.value = %q;
		return e.checkVisibility() && ["input", "change"].map(type => e.dispatchEvent(new Event(type, {bubbles: true})));
	})(document.querySelector(%q))`, value, selector), "true")
}

// press takes Tab or Enter.
func (p *tab) press(key string) {
	p.t.Helper()
	code := map[string]rune{"Tab": '\t', "Enter": '\r'}[key]
	p.call("Input.dispatchKeyEvent", table{"type": "keyDown", "key": key, "windowsVirtualKeyCode": code, "text": string(code)}, nil)
	p.call("Input.dispatchKeyEvent", table{"type": "keyUp", "key": key, "windowsVirtualKeyCode": code}, nil)
}

// tabTo presses Tab until the focus is on what a selector finds.
func (p *tab) tabTo(selector string) {
	p.t.Helper()
	for range 50 {
		if p.press("Tab"); p.eval(fmt.Sprintf("document.activeElement.matches(%q)", selector)) == "true" {
			return
		}
	}
	p.t.Fatalf("Tab never reaches %s", selector)
}

// screenshotsVariable names a folder for pictures of the page.
const screenshotsVariable = "RUNNEL_TEST_SCREENSHOTS"

// screenshot saves the page, up to a height, if pictures are wanted.
func (p *tab) screenshot(name string, maxHeight int) {
	p.t.Helper()
	dir := os.Getenv(screenshotsVariable)
	if dir == "" {
		return
	}
	var width, height int
	_, err := fmt.Sscan(p.eval(`innerWidth + " " + document.documentElement.scrollHeight`), &width, &height)
	must(p.t, err)
	var picture struct{ Data []byte }
	area := table{"captureBeyondViewport": true, "clip": table{"x": 0, "y": 0, "width": width, "height": min(height, maxHeight), "scale": 1}}
	if p.eval(`document.querySelector("dialog").open`) == "true" {
		area = nil // it lies in the window, wherever that is
	}
	p.call("Page.captureScreenshot", area, &picture)
	must(p.t, os.MkdirAll(dir, 0o755))
	must(p.t, os.WriteFile(filepath.Join(dir, name+".png"), picture.Data, 0o644))
}
