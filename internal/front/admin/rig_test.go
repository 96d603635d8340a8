package admin

import (
	"cmp"
	"encoding/json"
	"io"
	"log/slog"
	"net/http"
	"net/http/httptest"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/internal/front/admin/web"
	"runnel/internal/front/amqp091"
	"runnel/internal/front/wire"
	"runnel/test/support/memfs"
)

var discard = slog.New(slog.DiscardHandler)

// rig is a handler in front of a real broker, whose files are in memory.
type rig struct {
	testing.TB
	*web.Handler
	fs     *memfs.FS
	config config.Config
	broker *broker.Broker
	// backend is what requests get. A test may change it between them.
	backend Backend
}

func newRig(t testing.TB, changes ...func(*config.Config)) *rig {
	r := &rig{TB: t, fs: memfs.New(), config: config.Default()}
	r.config.DataDir = "/data"
	for _, change := range changes {
		change(&r.config)
	}
	r.Handler = New(Options{Config: r.config, Logger: discard, Version: "test", Backend: func() Backend { return r.backend }})
	r.open()
	t.Cleanup(func() { r.broker.Close() })
	return r
}

func (r *rig) open() {
	r.Helper()
	var err error
	r.broker, err = broker.Open(broker.Options{Config: r.config, Logger: r.Logger, FS: r.fs})
	r.must(err)
	server := amqp091.New(r.broker, amqp091.Options{Config: r.config, Logger: r.Logger})
	r.backend = Backend{Broker: r.broker, Servers: wire.Servers{"amqp": server}, AMQP: server, Directory: r.broker.Access(), Shovels: noShovels{}}
}

type noShovels struct{ web.Shovels }

func (noShovels) Describe() []api.Shovel { return nil }

func (r *rig) must(err error) {
	r.Helper()
	if err != nil {
		r.Fatal(err)
	}
}

// answer is what a request got.
type answer struct {
	testing.TB
	*httptest.ResponseRecorder
	asked string
}

// send makes a request such as "GET /api/queues" from loopback as guest, and then as changed.
func (r *rig) send(line, body string, changes ...func(*http.Request)) answer {
	method, path, _ := strings.Cut(line, " ")
	request := httptest.NewRequest(method, "http://localhost:15672"+path, strings.NewReader(body))
	request.RemoteAddr = "127.0.0.1:40000"
	request.SetBasicAuth("guest", "guest")
	for _, change := range changes {
		change(request)
	}
	got := answer{r.TB, httptest.NewRecorder(), line}
	server := r.NetworkServer(1)
	if request.RemoteAddr == "@" {
		server = r.SocketServer(1)
	}
	server.Handler.ServeHTTP(got.ResponseRecorder, request)
	return got
}

func onSocket(r *http.Request) {
	r.RemoteAddr = "@"
	r.Header.Del("Authorization")
}

// as logs in with the password that addUser gives.
func as(user string) func(*http.Request) {
	return func(r *http.Request) { r.SetBasicAuth(user, "guest") }
}

func withHeader(name, value string) func(*http.Request) {
	return func(r *http.Request) { r.Header.Set(name, value) }
}

// addUser borrows guest's hash, which is quick to check.
func (r *rig) addUser(name, tags string) {
	r.Helper()
	hash := decoded[api.User](r.send("GET /api/users/guest", "")).PasswordHash
	r.send("PUT "+api.RouteUser.Path(name), `{"password_hash":"`+hash+`","tags":"`+tags+`"}`).expect(201)
}

// expect checks the status, and that the body holds each part.
func (a answer) expect(status int, parts ...string) answer {
	a.Helper()
	text := a.Body.String()
	if a.Code >= 400 && a.Header().Get("Content-Type") == "application/json" {
		var refusal api.Error
		if err := json.Unmarshal(a.Body.Bytes(), &refusal); err != nil || refusal.Reason == "" {
			a.Errorf("%s: the error has no reason: %s", a.asked, text)
		}
		text = cmp.Or(refusal.Detail, refusal.Reason)
	}
	if a.Code != status {
		a.Errorf("%s: got %d, want %d: %.500s", a.asked, a.Code, status, text)
	}
	for _, part := range parts {
		if !strings.Contains(text, part) {
			a.Errorf("%s: no %q in %.1000s", a.asked, part, text)
		}
	}
	return a
}

func (a answer) expectJSON(want string) {
	a.Helper()
	if got := strings.TrimSpace(a.expect(200).Body.String()); got != want {
		a.Errorf("%s:\n got %s\nwant %s", a.asked, got, want)
	}
}

func decoded[T any](a answer) (value T) {
	a.Helper()
	if err := json.Unmarshal(a.expect(200).Body.Bytes(), &value); err != nil {
		a.Fatalf("%s: %v", a.asked, err)
	}
	return value
}

// unknownLength hides a body's size, as a chunked request does.
func unknownLength(r *http.Request) {
	r.ContentLength, r.Body = -1, io.NopCloser(r.Body)
}
