package etcd_test

import (
	"context"
	"errors"
	"fmt"
	"strings"
	"testing"
	"time"

	"runnel/internal/cluster/etcd"
	"runnel/test/support/etcdtest"
)

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func patient(t *testing.T) context.Context {
	ctx, cancel := context.WithTimeout(t.Context(), time.Minute)
	t.Cleanup(cancel)
	return ctx
}

func connect(t *testing.T, settings etcd.Settings) *etcd.Client {
	t.Helper()
	client, err := etcd.New(settings)
	must(t, err)
	t.Cleanup(client.Close)
	return client
}

func do(t *testing.T, client *etcd.Client, ops ...etcd.Op) etcd.Result {
	t.Helper()
	result, err := client.Do(patient(t), etcd.Txn{Then: ops})
	must(t, err)
	return result
}

func expectError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) {
			t.Fatalf("got the error %v, want one with %q", err, part)
		}
	}
}

func readError(t *testing.T, settings etcd.Settings, key string) error {
	t.Helper()
	_, err := connect(t, settings).Do(patient(t), etcd.Txn{Then: []etcd.Op{etcd.Get(key)}})
	return err
}

func TestTransactionsAndLeases(t *testing.T) {
	t.Parallel()
	client := connect(t, etcdtest.Start(t, etcdtest.Options{}).Settings)
	ctx := patient(t)

	for _, step := range []struct {
		expected, next string
		succeeds       bool
		found          string
	}{
		{"one", "two", false, ""},
		{"", "one", true, ""},
		{"", "two", false, "one"},
		{"other", "two", false, "one"},
		{"one", "\x00\xff", true, ""},
		{"one", "two", false, "\x00\xff"},
	} {
		result, err := client.Do(ctx, etcd.Txn{
			If:   []etcd.Condition{etcd.Holds("key", []byte(step.expected))},
			Then: []etcd.Op{etcd.Put("key", []byte(step.next), 0)},
			Else: []etcd.Op{etcd.Get("key")},
		})
		must(t, err)
		if result.Succeeded != step.succeeds || string(result.Value(0)) != step.found {
			t.Fatalf("%+v: got %+v", step, result)
		}
	}

	lease, lifetime, err := client.Grant(ctx, time.Minute)
	must(t, err)
	renewed, err := client.KeepAlive(ctx, lease)
	if err != nil || lifetime != time.Minute || renewed != time.Minute {
		t.Fatalf("the lease lasts %v, and then %v, %v", lifetime, renewed, err)
	}
	do(t, client, etcd.Put("a/1", []byte("x"), lease), etcd.Put("a/2", []byte("y"), 0), etcd.Put("a0", []byte("z"), 0), etcd.Put("a", []byte("z"), 0))
	if found := do(t, client, etcd.GetFolder("a")).Found[0]; len(found) != 2 || found[0].Lease != lease || string(found[1].Key) != "a/2" {
		t.Fatalf("the folder holds %+v", found)
	}
	must(t, client.Revoke(ctx, lease))
	must(t, client.Revoke(ctx, lease))
	if value := do(t, client, etcd.Get("a/1")).Value(0); value != nil {
		t.Fatalf("%q outlived its lease", value)
	}
	if _, err := client.KeepAlive(ctx, lease); !errors.Is(err, etcd.ErrLeaseGone) {
		t.Fatalf("renewing a revoked lease: %v", err)
	}
}

func TestEndpointsThatHangOrAreDownAreSkipped(t *testing.T) {
	t.Parallel()
	addr := etcdtest.Start(t, etcdtest.Options{}).Members[0].Addr
	first, second, down := etcdtest.NewRelay(t, addr), etcdtest.NewRelay(t, addr), etcdtest.FreeAddr(t)
	client := connect(t, etcd.Settings{Endpoints: []string{first.Addr, down, second.Addr}})
	first.Cut()
	do(t, client, etcd.Put("key", []byte("value"), 0))
	second.Cut()
	first.Mend()
	if value := do(t, client, etcd.Get("key")).Value(0); string(value) != "value" {
		t.Fatalf("read %q", value)
	}

	first.Cut()
	ctx, cancel := context.WithTimeout(t.Context(), 2*time.Second)
	defer cancel()
	_, _, err := client.Grant(ctx, time.Minute)
	expectError(t, err, first.Addr+": no answer in time", second.Addr+": no answer in time", down)
}

func TestMemberWithoutQuorumSaysSo(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, etcdtest.Options{Members: 2})
	client := connect(t, cluster.Settings)
	lease, _, err := client.Grant(patient(t), time.Hour)
	must(t, err)
	cluster.Members[1].Kill()
	for ctx := patient(t); ctx.Err() == nil && !strings.Contains(fmt.Sprint(err), "no leader"); time.Sleep(100 * time.Millisecond) {
		if _, err = client.KeepAlive(ctx, lease); errors.Is(err, etcd.ErrLeaseGone) {
			t.Fatal("an outage was taken for the end of the lease")
		}
	}
	expectError(t, err, "no leader", "connection refused")
}

func TestTLSAndLogin(t *testing.T) {
	t.Parallel()
	cluster := etcdtest.Start(t, etcdtest.Options{TLS: true, Flags: []string{"--bcrypt-cost", "4"}})
	user := cluster.Settings
	user.User, user.Password = "runnel", `pass "word" é`
	client := connect(t, user)
	do(t, client, etcd.Put("/ours/key", []byte("value"), 0)) // a login that etcd does not need yet does no harm
	cluster.EnableLogin(user.User, user.Password, "/ours")
	expectValue := func() {
		t.Helper()
		if value := do(t, client, etcd.Get("/ours/key")).Value(0); string(value) != "value" {
			t.Fatalf("read %q", value)
		}
	}
	expectValue()

	stranger := etcdtest.NewCertificates(t, "")
	for want, change := range map[string]func(*etcd.Settings){
		"wants a user and a password":       func(s *etcd.Settings) { s.User = "" },
		`cannot log in to etcd as "runnel"`: func(s *etcd.Settings) { s.Password = "wrong" },
		"unknown authority":                 func(s *etcd.Settings) { s.CAFile = stranger.CA },
		"etcd at https://":                  func(s *etcd.Settings) { s.CertFile, s.KeyFile = "", "" },
	} {
		settings := user
		change(&settings)
		expectError(t, readError(t, settings, "/ours/key"), want)
	}
	expectError(t, readError(t, user, "/theirs/key"), "permission denied")

	t.Log("a token that etcd has dropped is replaced")
	cluster.Admin("auth/user/changepw", etcdtest.Fields{"name": user.User, "password": user.Password})
	expectValue()
	lease, _, err := client.Grant(patient(t), time.Minute)
	must(t, err)
	cluster.Members[0].Kill()
	cluster.Members[0].Start()
	cluster.AwaitReady()
	_, err = client.KeepAlive(patient(t), lease)
	must(t, err)
	expectValue()

	cluster.Admin("auth/disable", etcdtest.Fields{})
	expectValue()
}

func TestSignedTokenIsReplacedWhenPermissionsChange(t *testing.T) {
	t.Parallel()
	keys := etcdtest.NewCertificates(t, "")
	cluster := etcdtest.Start(t, etcdtest.Options{Flags: []string{
		"--bcrypt-cost", "4", "--auth-token", "jwt,sign-method=HS256,priv-key=" + keys.Key,
	}})
	user := cluster.Settings
	user.User, user.Password = "runnel", "secret"
	cluster.EnableLogin(user.User, user.Password, "/ours")
	client := connect(t, user)
	for _, role := range []string{"one", "two"} {
		do(t, client, etcd.Get("/ours/key"))
		cluster.Admin("auth/role/add", etcdtest.Fields{"name": role})
	}
	do(t, client, etcd.Put("/ours/key", []byte("value"), 0))
}
