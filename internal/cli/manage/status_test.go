package manage

import (
	"reflect"
	"strings"
	"testing"

	"runnel/internal/api"
)

func TestProblems(t *testing.T) {
	status := api.Status{
		Problem: "blocked: the disk is full",
		Alarms:  []api.Alarm{{Reason: "the disk is full"}},
		Damage:  []api.Damage{{VHost: "v", Queue: "q", Detail: "bad checksum"}, {Detail: "in the folder's own files"}},
		Uplinks: []api.Uplink{{Name: "fine", State: "running", LastError: "long ago"}, {Name: "up", State: "held", LastError: "unroutable"}},
		Replication: &api.Replication{Role: api.RoleLeader,
			Followers: []api.Follower{{Name: "a", InSync: true}, {Name: "b", State: "copying"}}},
	}
	got := findProblems(status, []api.Queue{{Name: "ok"}, {VHost: "/", Name: "q", State: "down", Problem: "unreadable"}})
	want := []string{
		"publishers are blocked: the disk is full", `damage was found in "q" in "v": bad checksum`,
		"damage was found in the folder's own files", `"q" is down: unreadable`,
		`the uplink "up" is held: unroutable`, `the follower "b" is not in sync: copying`,
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %q", got)
	}
}

func TestStatusOfAFollower(t *testing.T) {
	report := statusReport{Status: api.Status{
		Version: "1", Node: "b\x1b", UptimeSeconds: 3700, DataDir: "/d", MemoryBytes: 8 << 20, Problem: "not in sync",
		Limits:      api.Limits{Memory: 64 << 20, MaxMessageSize: 4 << 20, MaxConnections: 5, MaxConsumers: 6, MaxQueues: 7, MaxBindings: 8},
		Listeners:   []api.Listener{{Protocol: "amqp/ssl", IPAddress: "::", Port: 5671}},
		Replication: &api.Replication{Name: "b", Role: api.RoleFollower, Epoch: 3, Leader: "a", LagBytes: 2048, LastError: "cut off"},
	}}
	report.Problems = findProblems(report.Status, nil)
	var got strings.Builder
	report.write(&got)
	const want = `runnel 1 on b\x1b, up 1h 1m: 1 problem
  ! not in sync

Listening    amqps *:5671
Data folder  /d
Memory       8 MiB used of 64 MiB
Limits       messages of 4 MiB, 5 connections, 6 consumers, 7 queues, 8 bindings
Replication  b is follower in epoch 3; the leader is a; not in sync, 2 KiB behind: cut off
`
	if got.String() != want {
		t.Errorf("got\n%s", got.String())
	}
}

func TestConnectionURL(t *testing.T) {
	plain, secure := api.Listener{Protocol: "amqp", IPAddress: "10.0.0.1", Port: 1}, api.Listener{Protocol: "amqp/ssl", IPAddress: "10.0.0.1", Port: 2}
	withPassword, without := userSummary{Name: "a@b", HasPassword: true}, userSummary{Name: "c"}
	for want, got := range map[string]string{
		"amqp://a%40b@10.0.0.1:1/s%2F1": connectionURL([]api.Listener{{Protocol: "http"}, plain}, withPassword, "s/1"),
		"amqps://a%40b@10.0.0.1:2":      connectionURL([]api.Listener{secure, plain}, withPassword, "/"),
		"amqps://10.0.0.1:2":            connectionURL([]api.Listener{plain, secure}, without, "/"),
		"":                              connectionURL([]api.Listener{plain}, without, "/"),
	} {
		if got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
