package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"

	"runnel/amqp"
)

func TestReferenceFileUplink(t *testing.T) {
	got := mustLoad(t, withExample(referenceFile(t))).Forward
	want := []Forward{{
		Name: "centre", VHost: "/", Queue: "sensors", URL: "amqps://site7@centre.example.com", PasswordFile: "/etc/runnel/centre.password",
		Exchange: new(""), RoutingKey: new("site7.sensors"), MaxBytesPerSecond: 50_000, KeepUnsent: true,
		Filter: amqp.Table(nil).With("x-stream-filter", amqp.TableValue(amqp.Table(nil).With("level", amqp.String("alarm")))),
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnUplinkNeedsOnlyThreeKeys(t *testing.T) {
	got := mustLoad(t, strings.Replace(uplink, "'a'", "'Zürich-7'", 1)).Forward
	if want := []Forward{{Name: "Zürich-7", VHost: "/", Queue: "q", URL: "amqp://h", KeepUnsent: true}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestTarget(t *testing.T) {
	for url, want := range map[Secret]struct{ shown, password string }{
		"amqp://h":                       {"amqp://h:5672", ""},
		"AMQPS://h/":                     {"amqps://h:5671", ""},
		"amqp://u:p@[::1]:7/%2F":         {"amqp://u@[::1]:7", "p"},
		"amqp://u%40x:p%2F%23@h/a%20b/c": {"amqp://u%40x@h:5672/a%20b%2Fc", "p/#"},
		"amqp://u:p@ss:w@h":              {"amqp://u@h:5672", "p@ss:w"},
		"amqp://h/me%40home":             {"amqp://h:5672/me%40home", ""},
	} {
		f := Forward{URL: url}
		password, err := f.ReadPassword()
		if shown := f.Target().String(); shown != want.shown || password != want.password || err != nil {
			t.Errorf("%s: got %q, %q, %v", string(url), shown, password, err)
		}
	}
}

func TestSecretsHideThemselves(t *testing.T) {
	cfg := mustLoad(t, "replication.secret = 'hunter2hunter2hunter2'\n[[forward]]\nname = 'a'\nqueue = 'q'\nurl = 'amqp://u:hunter2@h'")
	var shown bytes.Buffer
	fmt.Fprintf(&shown, "%v %+v %#v %#v %q", cfg, cfg, cfg, cfg.Forward[0].Target(), cfg.Replication.Secret)
	slog.New(slog.NewJSONHandler(&shown, nil)).Info("", "config", cfg)
	slog.New(slog.NewTextHandler(&shown, nil)).Info("", "secret", cfg.Replication.Secret)
	_, _, err := Load(Sources{Environ: []string{"RUNNEL_REPLICATION_SECRET=hunter2"}})
	if err == nil || strings.Contains(shown.String()+err.Error(), "hunter2") {
		t.Errorf("got %v and %s", err, &shown)
	}
}

func TestSecretFiles(t *testing.T) {
	const secret = " sixteen letters"
	for text, isGood := range map[string]bool{
		secret: true, secret + "\n": true, "\ufeff" + secret + "\r\n\r\n": true,
		"": false, strings.Repeat("h\x00", 16): false, "hunter2\n": false, secret + "\nhunter2": false, strings.Repeat("hunter2", 200): false,
	} {
		got, err := Replication{SecretFile: writeFile(t, text)}.ReadSecret()
		if isGood && got != secret || !isGood && (err == nil || strings.Contains(err.Error(), "hunter2")) {
			t.Errorf("%q: got %q, %v", text, got, err)
		}
	}
}
