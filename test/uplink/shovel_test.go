package uplink

import (
	"errors"
	"io"
	"net"
	"net/http"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
)

func TestShovelsPushAndPullOutliveARestartAndHideTheirPasswords(t *testing.T) {
	t.Parallel()
	const password = "hunter2"
	far, site := harness.StartBroker(t), harness.StartBroker(t, "RUNNEL_LOG_LEVEL=debug")
	far.MustCallAPI(t, "PUT", "users/site", table{"password": password})
	far.Grant(t, "site", "/", "", ".*", ".*")
	there := far.Confirming(t)
	up, down := there.NewQueue(nil), there.NewQueue(nil)
	uri := "amqp://site:" + password + "@" + far.AMQPAddr + "/%2f?heartbeat=5"

	// A dry run must not come here.
	unused, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer unused.Close()
	shovel := func(name string, value table) table {
		return table{"component": "shovel", "vhost": "/", "name": name, "value": value}
	}
	pushTo := func(uri string) table {
		return shovel("up", table{"src-uri": "amqp://", "src-queue": "out", "dest-uri": uri, "dest-queue": up.Name})
	}
	var shown []string
	call := func(method, path string, fields table, status int, parts ...string) {
		t.Helper()
		got, text := site.CallAPI(t, method, path, fields)
		if shown = append(shown, text); got != status || !harness.MatchesAll(text, parts) {
			t.Fatalf("%s %s: got %d %s, want %d %q", method, path, got, text, status, parts)
		}
	}
	call("POST", "definitions?dry-run", table{"parameters": []table{pushTo("amqp://" + unused.Addr().String())}}, 200)
	call("GET", "shovels", nil, 200, `^\[\]`)

	call("POST", "definitions", table{"parameters": []table{
		pushTo(uri), shovel("far", table{"src-uri": uri, "src-queue": "a", "dest-uri": uri, "dest-queue": "b"}), shovel("broken", table{"dest-uri": uri}),
	}}, 200, "neither end is this broker", "src-uri must be")
	call("PUT", "parameters/shovel/%2F/down", shovel("", table{"src-uri": []string{uri}, "src-queue": down.Name, "dest-uri": "amqp://", "dest-queue": "in"}), 201)
	call("PUT", "parameters/shovel/%2F/far", shovel("", table{"src-uri": uri, "src-queue": "a", "dest-uri": uri}), 200, "does not run: neither end")
	call("PUT", "parameters/shovel/%2F/bad", shovel("", table{"src-uri": "amqp://site:" + password + "/@far"}), 400, "src-uri is no URI")
	call("PUT", "parameters/federation-upstream/%2F/bad", shovel("", table{"uri": uri}), 400, "no component")

	exchange := func(body string) {
		t.Helper()
		here := site.Confirming(t)
		here.Route("", "out", harness.Persistent(body))
		up.AwaitAndDrain(body)
		down.Put(body)
		(&harness.Queue{Client: here, Name: "in"}).AwaitAndDrain(body)
	}
	exchange("1")
	call("GET", "shovels/vhost/%2F/down", nil, 200, `"src_uri":"amqp://127`, `"link":"shovel.down"`)
	call("GET", "shovels/%2F", nil, 200, `"state":"running"`, `"state":"terminated"`)
	call("GET", "status", nil, 200, `"name":"shovel.up"`, `"name":"shovel.far"`)
	call("DELETE", "shovels/vhost/%2F/up/restart", nil, 204)
	first := site.Process
	site.Restart()
	exchange("2")

	site.MustCallAPI(t, "PUT", "users/lesser", table{"password": "x", "tags": "monitoring,policymaker"})
	site.Grant(t, "lesser", "/", ".*", ".*", ".*")
	for path, want := range map[string]int{"parameters": 403, "parameters/shovel/%2F/up": 403, "definitions/%2F": 403, "shovels": 200, "../metrics": 200} {
		request, err := http.NewRequest("GET", "http://"+site.HTTPAddr+strings.Replace("/api/"+path, "/api/..", "", 1), nil)
		must(t, err)
		request.SetBasicAuth("lesser", "x")
		response, err := http.DefaultClient.Do(request)
		must(t, err)
		text, err := io.ReadAll(response.Body)
		must(t, errors.Join(err, response.Body.Close()))
		if shown = append(shown, string(text)); response.StatusCode != want {
			t.Errorf("%s: a lesser user got %d", path, response.StatusCode)
		}
	}
	for _, text := range append(shown, first.Text(), site.Text()) {
		if strings.Contains(text, password) {
			t.Errorf("the password is in %s", text)
		}
	}
	call("GET", "definitions", nil, 200, password)
	call("DELETE", "shovels/vhost/%2F/down", nil, 204)
	down.AwaitConsumers(0)

	must(t, unused.(*net.TCPListener).SetDeadline(time.Now().Add(10*time.Millisecond)))
	if conn, err := unused.Accept(); err == nil {
		conn.Close()
		t.Error("the dry run dialled")
	}
}
