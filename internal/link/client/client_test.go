package client

import (
	"errors"
	"io"
	"math/rand/v2"
	"net/url"
	"reflect"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"
)

func drain(source Source) (bodies []string, err error) {
	for {
		body, err := source()
		if errors.Is(err, io.EOF) {
			return bodies, nil
		} else if err != nil {
			return bodies, err
		}
		bodies = append(bodies, string(body))
	}
}

func TestLinesComeBackWhateverTheReads(t *testing.T) {
	const most = 140_000
	random := rand.New(rand.NewPCG(1, 2))
	for range 100 {
		var want []string
		var input strings.Builder
		for range random.IntN(6) {
			size := []int{0, 1, 65534, 65535, 65536, most}[random.IntN(6)]
			want = append(want, strings.Repeat("x", size))
			input.WriteString(want[len(want)-1] + []string{"\n", "\r\n"}[random.IntN(2)])
		}
		if random.IntN(2) == 0 {
			want = append(want, "unfinished")
			input.WriteString("unfinished")
		}
		got, err := drain(Lines(iotest.DataErrReader(iotest.HalfReader(strings.NewReader(input.String()))), most))
		if err != nil || !reflect.DeepEqual(got, want) {
			t.Fatalf("got %d lines and %v, want %d", len(got), err, len(want))
		}
	}
}

func TestSourcesGiveNoPartOfABody(t *testing.T) {
	failing := func(text string) io.Reader {
		return io.MultiReader(strings.NewReader(text), iotest.ErrReader(errors.New("worn out")))
	}
	for _, c := range []struct {
		source Source
		bodies int
		want   string
	}{
		{Lines(strings.NewReader("abc\nabcd\nab\n"), 3), 1, "line 2 is longer than 3 B"},
		{Lines(strings.NewReader(strings.Repeat("x", 1<<20)), 3), 0, "line 1 is longer than 3 B"},
		{Lines(failing("a\nhalf"), 10), 1, "cannot read line 2: worn out"},
		{Whole(strings.NewReader("abcd"), 3), 0, "the input is longer than 3 B"},
		{Whole(failing("half"), 10), 0, "cannot read the input: worn out"},
	} {
		if got, err := drain(c.source); len(got) != c.bodies || err == nil || err.Error() != c.want {
			t.Errorf("got %q and %v, want %d and %q", got, err, c.bodies, c.want)
		}
	}
}

func TestPositions(t *testing.T) {
	zone := time.FixedZone("east", 2*60*60)
	now := time.Date(2026, 3, 1, 12, 0, 0, 0, zone)
	for text, want := range map[string]any{
		"first": "first", "next": "next", "15m": "15m", "42": int64(42), "-10": int64(-10),
		"08:30": "2026-03-01T06:30:00Z", "08:30:15": "2026-03-01T06:30:15Z", "2026-02-01": "2026-01-31T22:00:00Z",
		"2026-02-01 08:30": "2026-02-01T06:30:00Z", "2026-02-01T08:30:00.5Z": "2026-02-01T08:30:00Z", "1900-01-01": "1970-01-01T00:00:00Z",
		"": nil, "7d": nil, "25:00": nil, "2026-02-30": nil, "1.5": nil, "99999999999999999999": nil,
	} {
		position, err := ParsePosition(text, now)
		got := position.argument()
		if at, ok := got.(time.Time); ok {
			got = at.UTC().Format(time.RFC3339)
		}
		if (err != nil) != (want == nil) || err == nil && got != want {
			t.Errorf("%q: got %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestFilterArguments(t *testing.T) {
	for text, want := range map[string]any{
		" a , b,":                    []any{"a", "b"},
		`{"n": 7, "f": 1.5, "s":""}`: amqp091.Table{"n": int64(7), "f": 1.5, "s": ""},
		`["a", {"n": true}]`:         []any{"a", amqp091.Table{"n": true}},
	} {
		if got, err := FilterArguments(text); err != nil || !reflect.DeepEqual(got["x-stream-filter"], want) {
			t.Errorf("%q: got %v, %v", text, got, err)
		}
	}
	for text, want := range map[string]string{
		",": "want values", "{": "bad JSON", "{} x": "more follows", `{"n": 1e999}`: "out of range", `{"geo-bbox": {}}`: "geo-bbox",
		strings.Repeat("[", 100) + strings.Repeat("]", 100): "nesting", `{"` + strings.Repeat("n", 256) + `": 1}`: "255 bytes",
	} {
		if _, err := FilterArguments(text); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%.20q: got %v, want %q", text, err, want)
		}
	}
}

func FuzzFilterArguments(f *testing.F) {
	f.Add("a,b")
	f.Add(`[{"geo-polygon": {"points": [[1, 2], [3, 4], [5, 6.5]]}, "k": null}]`)
	f.Fuzz(func(t *testing.T, text string) {
		if arguments, err := FilterArguments(text); err == nil {
			if err := errors.Join(arguments.Validate(), wireTable(arguments).Validate()); err != nil {
				t.Fatal(err)
			}
		}
	})
}

func TestEndpointsAsText(t *testing.T) {
	for text, want := range map[string]string{
		"amqp://":                             "amqp://localhost:5672",
		"amqps://a%40b:secret@[::1]/s%2F1%40": "amqps://a%40b@[::1]:5671/s%2F1%40",
		"amqp://a:se@cret@h:1/?heartbeat=5":   "amqp://a@h:1",
		"amqp://a:12/secret@h":                "(a bad URL)",
		"amqp://a:12#secret@h":                "(a bad URL)",
		"amqp://h:70000":                      "(a bad URL)",
		"a:secret@h":                          "(a bad URL)",
		"http://h":                            "(a bad URL)",
	} {
		if got := (Endpoint{URL: text}).String(); got != want {
			t.Errorf("%q: got %q, want %q", text, got, want)
		}
	}
}

// A password that is pasted into a URL unescaped may be refused, but is never shown.
func FuzzPasswordStaysHidden(f *testing.F) {
	for _, seed := range []string{"", "/", "?", "#", "%", " ", "@", ":", "1/", "@x/"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, noise string) {
		const mark = "HIDDEN"
		e := Endpoint{URL: "amqp://user:" + noise + mark + "@localhost"}
		shown := e.String()
		if err := e.Check(); err != nil {
			shown += err.Error()
		}
		if strings.Contains(shown, mark) {
			t.Fatalf("%q shows in %q", e.URL, shown)
		}
		escaped := Endpoint{URL: "amqp://" + url.UserPassword("user", noise).String() + "@localhost"}
		if uri, err := escaped.resolve(); err != nil || uri.Password != noise {
			t.Fatalf("%q gave %q, %v", escaped.URL, uri.Password, err)
		}
	})
}

func TestPasswordFrom(t *testing.T) {
	longest := strings.Repeat("x", MaxPasswordBytes)
	for input, want := range map[string]string{
		"\ta b \n": "\ta b ", "a\r\n": "a", longest + "\r\n": longest,
		"\ufeffa\r\n": "a", "\xff\xfea\x00\r\x00\n\x00": "a",
		"": "", "\n": "", "a\nb": "", "a\x00": "", longest + "x": "", longest + "\r\nx": "",
	} {
		if got, err := PasswordFrom(strings.NewReader(input)); got != want || (err != nil) != (want == "") {
			t.Errorf("%.20q: got %.20q, %v", input, got, err)
		}
	}
}
