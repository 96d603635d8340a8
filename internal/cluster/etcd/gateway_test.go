package etcd

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
)

var replies = []struct {
	name      string
	status    int
	body      string
	wantError string // "" for a lease that is renewed for 3 s
}{
	{"streamed", 200, `{"result":{"header":{},"ID":"7","TTL":"3"}}` + "\n", ""},
	{"streamed, then closed", 200, `{"result":{"TTL":"3"}}` + "\n" + `{"error":{"grpc_code":14,"message":"EOF"}}`, ""},
	{"expired", 200, `{"result":{"header":{},"ID":"7"}}`, ErrLeaseGone.Error()},
	{"error of 3.4", 503, `{"error":"etcdserver: no leader","message":"etcdserver: no leader","code":14}`, ": no leader"},
	{"error of 3.6", 503, `{"code":14,"message":"etcdserver: no leader"}`, ": no leader"},
	{"streamed error of 3.4", 200, `{"error":{"grpc_code":14,"http_code":503,"message":"etcdserver: no leader"}}`, ": no leader"},
	{"streamed error of 3.6", 503, `{"error":{"code":14,"message":"etcdserver: no leader"}}`, ": no leader"},
	{"no gateway", 404, "404 page not found\n", "--enable-grpc-gateway"},
	{"other JSON", 200, `{"status":"ok"}`, "not a reply of the JSON gateway"},
	{"nothing", 200, ``, "not a reply of the JSON gateway"},
	{"redirect", 307, ``, "HTTP status 307"},
	{"wrong type", 200, `{"result":{"TTL":[]}}`, "cannot understand"},
	{"too long", 200, strings.Repeat(" ", maxReplyBytes+1), "longer than"},
	{"long error", 500, strings.Repeat("x", 10000), "xxx"},
}

func clientOfFake(t *testing.T, status int, body string) *Client {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
		w.Header().Set("Location", "/elsewhere")
		w.WriteHeader(status)
		_, _ = w.Write([]byte(body))
	}))
	t.Cleanup(server.Close)
	client, err := New(Settings{Endpoints: []string{server.URL}})
	if err != nil {
		t.Fatal(err)
	}
	return client
}

func TestReplies(t *testing.T) {
	for _, c := range replies {
		lifetime, err := clientOfFake(t, c.status, c.body).KeepAlive(t.Context(), 7)
		switch {
		case c.wantError == "" && (err != nil || lifetime != 3*time.Second),
			c.wantError != "" && (err == nil || !strings.Contains(err.Error(), c.wantError) || len(err.Error()) > 400),
			errors.Is(err, ErrLeaseGone) != (c.name == "expired"):
			t.Errorf("%s: got %v, %v", c.name, lifetime, err)
		}
	}
}

func TestReplyMustFitTheTransaction(t *testing.T) {
	for _, body := range []string{`{"header":{},"succeeded":true}`, `{"header":{}}`} {
		if result, err := clientOfFake(t, 200, body).Do(t.Context(), Txn{Then: []Op{Get("key")}}); err == nil {
			t.Errorf("%s was read as %+v", body, result)
		}
	}
}

func FuzzUnwrap(f *testing.F) {
	for _, c := range replies {
		f.Add(c.status, []byte(c.body[:min(len(c.body), 500)]))
	}
	f.Fuzz(func(t *testing.T, status int, body []byte) {
		message, err := unwrap(status, body)
		if (err == nil) != (len(message) > 0) || (err == nil && status != http.StatusOK) {
			t.Fatalf("got %q, %v", message, err)
		}
	})
}

func TestSettings(t *testing.T) {
	urls, err := Settings{Endpoints: []string{"a:1", "https://b/", "http://[::1]:3"}}.urls()
	if want := []string{"http://a:1", "https://b:2379", "http://[::1]:3"}; err != nil || !slices.Equal(urls, want) {
		t.Errorf("got %q, %v", urls, err)
	}
	junk := filepath.Join(t.TempDir(), "junk")
	if err := os.WriteFile(junk, []byte("junk"), 0o600); err != nil {
		t.Fatal(err)
	}
	secure := []string{"a:1"}
	for want, settings := range map[string]Settings{
		"needs 1 to 16 endpoints":  {},
		"endpoint 2 is not of":     {Endpoints: []string{"a:1", "ftp://a"}},
		"endpoint 1 is not of":     {Endpoints: []string{"http://a/v3"}},
		"holds a login":            {Endpoints: []string{"http://me:secret@a"}},
		"use https://":             {Endpoints: []string{"http://a"}, CAFile: junk},
		"no such file":             {Endpoints: secure, CAFile: junk + "-missing"},
		"holds no PEM certificate": {Endpoints: secure, CAFile: junk},
		"needs both":               {Endpoints: secure, CertFile: junk},
		"cannot load the client":   {Endpoints: secure, CertFile: junk, KeyFile: junk},
	} {
		if _, err := New(settings); err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "secret") {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
