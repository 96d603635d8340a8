package config

import (
	"bytes"
	"fmt"
	"log/slog"
	"reflect"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
)

func TestReferenceFileUplink(t *testing.T) {
	got := mustLoad(t, withExample(referenceFile(t))).Forward
	want := []Forward{{
		Name: "centre", Direction: Push, VHost: "/", Queue: "sensors", URLs: []Secret{"amqps://site7@centre.example.com"}, PasswordFile: "/etc/runnel/centre.password",
		Exchange: new(""), RoutingKey: new("site7.sensors"), MaxBytesPerSecond: 50_000, KeepUnsent: true, Heartbeat: 15 * time.Second,
		Filter: amqp.Table(nil).With("x-stream-routing-key", amqp.ArrayValue(amqp.Array(nil).With(amqp.String("hall.#")).With(amqp.String("!hall.*.raw")))).
			With("x-stream-filter", amqp.TableValue(amqp.Table(nil).With("level", amqp.String("alarm")))),
	}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAnUplinkNeedsOnlyThreeKeys(t *testing.T) {
	got := mustLoad(t, strings.Replace(uplink, "'a'", "'Zürich-7'", 1)).Forward
	if want := []Forward{{Name: "Zürich-7", Direction: Push, VHost: "/", Queue: "q", URLs: []Secret{"amqp://h"}, KeepUnsent: true}}; !reflect.DeepEqual(got, want) {
		t.Errorf("got %+v, want %+v", got, want)
	}
}

func TestAListOfURLs(t *testing.T) {
	got := mustLoad(t, strings.Replace(uplink, "'amqp://h'", "['amqp://u:a,b@h', 'amqps://other']", 1)).Forward[0].Targets()
	want := []Target{{Addr: "h:5672", VHost: "/", User: "u", Password: "a,b"}, {TLS: true, Addr: "other:5671", VHost: "/"}}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got %v, want %v", got, want)
	}
	for list, want := range map[string]string{
		"[]":                                     "a list has 1 to 16",
		"['amqp://h', 7]":                        "in item 2, start it with",
		"['amqp://h', 'amqp://u:hunter2@h:0']":   "in item 2, a port",
		"['amqp://h', 'mqtt://u:hunter2@h']":     "a list is of one kind",
		"['mqtt://u:hunter2@h/vhost']":           "has no path",
		"['amqps://h', 'amqp://h']\nca_file='c'": "would not use TLS",
	} {
		_, _, err := Load(Sources{File: writeFile(t, strings.Replace(uplink, "'amqp://h'", list, 1))})
		if err == nil || !strings.Contains(err.Error(), want) || strings.Contains(err.Error(), "hunter2") {
			t.Errorf("%s: got %v, want %q", list, err, want)
		}
	}
}

func TestCheckOfAnEntryMadeAtRunTime(t *testing.T) {
	for want, change := range map[string]func(*Forward){
		"<nil>":                 func(*Forward) {},
		"its name is not valid": func(f *Forward) { f.Name = "a b" },
		"its url is not valid":  func(f *Forward) { f.URLs = []Secret{"http://h"} },
		"more than 255 bytes":   func(f *Forward) { f.Exchange = new(strings.Repeat("x", 256)) },
		"its own queue":         func(f *Forward) { f.DeadLetter = "q" },
		"only for a push":       func(f *Forward) { f.Direction, f.LiveFirst = Pull, true },
	} {
		f := mustLoad(t, uplink).Forward[0]
		change(&f)
		if got := fmt.Sprint(f.Check(1)); !strings.Contains(got, want) {
			t.Errorf("got %s, want %q", got, want)
		}
	}
}

func TestTarget(t *testing.T) {
	for url, want := range map[Secret]struct{ shown, password string }{
		"amqp://h":                       {"amqp://h:5672", ""},
		"mqtt://u:p@h":                   {"mqtt://u@h:1883", "p"},
		"mqtts://h/":                     {"mqtts://h:8883", ""},
		"AMQPS://h/":                     {"amqps://h:5671", ""},
		"amqp://u:p@[::1]:7/%2F":         {"amqp://u@[::1]:7", "p"},
		"amqp://u%40x:p%2F%23@h/a%20b/c": {"amqp://u%40x@h:5672/a%20b%2Fc", "p/#"},
		"amqp://u:p@ss:w@h":              {"amqp://u@h:5672", "p@ss:w"},
		"amqp://h/me%40home":             {"amqp://h:5672/me%40home", ""},
	} {
		f := Forward{URLs: []Secret{url}}
		password, err := f.ReadPassword(f.Targets()[0])
		if shown := f.Targets()[0].String(); shown != want.shown || password != want.password || err != nil {
			t.Errorf("%s: got %q, %q, %v", string(url), shown, password, err)
		}
	}
}

func TestSecretsHideThemselves(t *testing.T) {
	cfg := mustLoad(t, "replication.secret = 'hunter2hunter2hunter2'\n[[forward]]\nname = 'a'\nqueue = 'q'\nurl = 'amqp://u:hunter2@h'")
	var shown bytes.Buffer
	fmt.Fprintf(&shown, "%v %+v %#v %#v %q", cfg, cfg, cfg, cfg.Forward[0].Targets(), cfg.Replication.Secret)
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
