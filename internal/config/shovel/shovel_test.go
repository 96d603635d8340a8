package shovel

import (
	"fmt"
	"strings"
	"testing"

	"runnel/internal/config"
)

const password = "hunter2"

func parse(value string) (*Shovel, error) {
	cfg := config.Default()
	cfg.AMQP.Addr = ":40672"
	return Parse("/", "s", strings.ReplaceAll(value, "PW", password), &cfg)
}

// describe gives all that is ever shown of a shovel.
func describe(s *Shovel, err error) string {
	if err != nil {
		return "error: " + err.Error()
	}
	if s.Unsupported != "" {
		return fmt.Sprintf("unsupported: %s (%s %s %q)", s.Unsupported, s.Source.Shown, s.Destination.Shown, s.Ignored)
	}
	kind, name := "push", func(text *string) string {
		if text == nil {
			return "own"
		}
		return fmt.Sprintf("%q", *text)
	}
	if s.IsLocal() {
		kind = "local to " + s.Destination.VHost
	} else if s.Link.Pulls() {
		kind = "pull"
	}
	return fmt.Sprintf("%s %v vhost=%s queue=%s exchange=%s key=%s ca=%s after=%d ignored=%q shown=%s,%s", kind, s.Link.Targets(), s.Link.VHost, s.Link.Queue,
		name(s.Link.Exchange), name(s.Link.RoutingKey), s.Link.CAFile, s.DeleteAfter, s.Ignored, s.Source.Shown, s.Destination.Shown)
}

const (
	fromHere = `{"src-uri":"amqp://","src-queue":"q",`
	within   = fromHere + `"dest-uri":"amqp://","dest-queue":"r"`
)

var cases = map[string]string{
	fromHere + `"dest-uri":"amqp://u:PW@far/%2f","dest-queue":"r"}`:                                      `push [amqp://u@far:5672] vhost=/ queue=q exchange="" key="r"`,
	fromHere + `"dest-uri":["amqp://u:PW@a","amqp://u:PW@b/v"]}`:                                         `push [amqp://u@a:5672 amqp://u@b:5672/v] vhost=/ queue=q exchange=own key=own`,
	fromHere + `"dest-uri":"amqps://far?cacertfile=/ca.pem&verify=verify_none&password=PW&heartbeat=5"}`: `ca=/ca.pem after=-1 ignored=["the URI's verify" "the URI's password"]`,
	fromHere + `"dest-uri":"amqp://localhost","dest-exchange":"x"}`:                                      `push [amqp://localhost:5672]`,
	fromHere + `"dest-uri":"amqp://u:PW@LOCALHOST:40672/v","dest-exchange":"x","dest-exchange-key":""}`:  `local to v [] vhost=/ queue=q exchange="x" key=""`,
	fromHere + `"dest-uri":["amqp://far","amqp://[::1]:40672/v"]}`:                                       `local to v []`,
	`{"src-uri":"amqp://u:PW@far/a","src-queue":"q","dest-uri":"amqp:///b","dest-queue":"r"}`:            `pull [amqp://u@far:5672/a] vhost=b queue=q exchange="" key="r"`,
	`{"src-uri":"amqp://","src-exchange":"x","src-exchange-key":"#","dest-uri":"amqp://far"}`:            `queue=amq.shovel.s`,

	within + `,"src-delete-after":"queue-length","src-exchange":"","dest-exchange":"","dest-publish-properties":[],"internal":false}`: `after=-2 ignored=[]`,
	within + `,"delete-after":42,"ack-mode":"no-ack","reconnect-delay":1,"src-consumer-args":{"x-priority":2}}`:                       `after=42 ignored=["x-priority"]`,
	within + `,"dest-add-forward-headers":true,"src-consumer-args":{"x-stream-offset":"first"}}`:                                      `ignored=["dest-add-forward-headers"]`,

	`{"src-uri":"amqp://u:PW@a","src-queue":"q","dest-uri":"amqp://u:PW@b"}`:                `unsupported: neither end`,
	`{"src-uri":"amqp://a","src-exchange":"x","dest-uri":"amqp://"}`:                        `unsupported: a link declares nothing`,
	`{"src-uri":"amqp://a","src-protocol":"amqp10","src-address":"q","dest-uri":"amqp://"}`: `unsupported: src-protocol is "amqp10"`,
	fromHere + `"dest-uri":"https://hooks.example/PW"}`:                                     `unsupported: dest-uri does not start`,
	fromHere + `"dest-uri":"u:PW@far"}`:                                                     `error: dest-uri is no URI`,
	fromHere + `"dest-uri":"amqp://u:PW@far","src-delete-after":5}`:                         `unsupported: src-delete-after`,
	fromHere + `"dest-uri":"amqps://u:PW@far?certfile=/c.pem"}`:                             `unsupported: it makes no sound link`,
	within + `,"dest-publish-properties":{"delivery_mode":2}}`:                              `unsupported: a link has nothing like its "dest-publish-properties"`,
	within + `,"src-consumer-args":{"x-stream-offset":"next"}}`:                             `unsupported: a shovel starts at`,
	within + `,"src-consumer-args":{"x-stream-filter":"a"}}`:                                `unsupported: its src-consumer-args`,

	`[]`:                `error: a shovel's value must be an object`,
	`{"src-queue":"q"}`: `error: src-uri must be`,
	`{"src-uri":"amqp://","dest-uri":"amqp://"}`:   `error: it needs src-queue or src-exchange`,
	fromHere + `"dest-uri":"amqp://u:PW/x@far"}`:   `error: dest-uri is no URI`,
	fromHere + `"dest-uri":"amqp://u:12/PW@far"}`:  `error: dest-uri is no URI`,
	fromHere + `"dest-uri":"amqp://u:12?PW@far"}`:  `error: dest-uri is no URI`,
	fromHere + `"dest-uri":"amqp://u:PW%zz@far"}`:  `error: dest-uri is no URI`,
	within + `,"dest-exchange":"x"}`:               `error: it has both dest-queue and dest-exchange`,
	within + `,"src-delete-after":-1}`:             `error: src-delete-after must be`,
	within + `,"src-queue-args":"x-max-length=5"}`: `error: src-queue-args must be an object`,
	within + `,"src-exchange-key":7}`:              `error: src-exchange-key must be a string`,
}

func TestShovelsBecomeLinksOrAreReportedAndNoPasswordShows(t *testing.T) {
	for value, want := range cases {
		if got := describe(parse(value)); !strings.Contains(got, want) || strings.Contains(got, password) {
			t.Errorf("%s:\n got %s\nwant %s", value, got, want)
		}
	}
}

func TestALinkKeepsThePassword(t *testing.T) {
	s, err := parse(fromHere + `"dest-uri":"amqp://u:PW%40%2F@far?heartbeat=5"}`)
	if err != nil || s.Link.Targets()[0].Password != password+"@/" {
		t.Errorf("got %s", describe(s, err))
	}
}

func TestEachShovelHasItsOwnSoundLinkName(t *testing.T) {
	seen := map[string]bool{}
	long := strings.Repeat("é", 120)
	for _, vhost := range []string{"/", "a", "b"} {
		for _, name := range []string{"x", "Move from x", "Move_from_x", "Move/from/x", long + "1", long + "2"} {
			link := config.DefaultForward()
			link.Name, link.Queue, link.URLs = LinkName(vhost, name), "q", []config.Secret{"amqp://far"}
			if err := link.Check(1); err != nil || seen[link.Name] {
				t.Errorf("%q in %q is %q: %v", name, vhost, link.Name, err)
			}
			seen[link.Name] = true
		}
	}
}

func FuzzParse(f *testing.F) {
	for value := range cases {
		f.Add(value)
	}
	f.Fuzz(func(t *testing.T, value string) {
		s, err := parse(value)
		if err != nil || s.Unsupported != "" {
			return
		}
		if s.Link.Queue == "" || s.IsLocal() != (len(s.Link.URLs) == 0) || strings.Contains(s.Source.Shown+s.Destination.Shown, "@") {
			t.Errorf("got %s", describe(s, nil))
		}
	})
}
