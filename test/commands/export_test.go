package commands

import (
	"archive/tar"
	"errors"
	"io"
	"os"
	"path/filepath"
	"regexp"
	"strings"
	"testing"
	"time"

	"runnel/test/harness"
)

// placeInStream matches what an export has from its stream, and not from its messages.
var placeInStream = regexp.MustCompile(`"offset":\d+,"time":"[^"]+","exchange":"[^"]*",`)

func TestExportAndImport(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)

	harness.Parallel(t, "one key's messages come back as they were", func(t *testing.T) {
		s, sh, before := b.NewStream(t, nil), b.Shell(t), time.Now().Truncate(time.Millisecond)
		c := b.Confirming(t)
		must(t, c.QueueBind(s.Name, "trip.#", "amq.topic", false, nil))
		full := harness.FullMessage()
		full.DeliveryMode, full.Body, full.Headers = 2, []byte("\xff\n"), table{"big": int64(1<<60 + 1), "raw": []byte{0xff}, "deep": table{"list": []any{1.5, "a", nil, true}}}
		c.Route("amq.topic", "trip.temp", full, harness.Persistent(""), harness.Persistent("left out"))
		c.Route("amq.topic", "trip.door", harness.Persistent("shut"))
		export := sh.Ok("tail", s.Name, "--until", "3", "--key", "!trip.door", "--json").Text
		first := harness.PrintedJSON[struct{ Time time.Time }](harness.Printed{T: t, Text: strings.Split(export, "\n")[0]})
		if first.Time.Before(before) || first.Time.After(time.Now()) || strings.Count(export, "\n") != 2 {
			t.Fatalf("got %s", export)
		}
		expectCopy := func(stream, from string) {
			t.Helper()
			got := sh.Ok("tail", stream, "--from", from, "--until", "next", "--json").Text
			harness.ExpectEqual(t, "the copy", placeInStream.ReplaceAllString(got, ""), placeInStream.ReplaceAllString(export, ""))
		}
		other := b.NewStream(t, nil)
		sh.Feeding("\ufeff"+strings.ReplaceAll(export, "\n", "\r\n\r\n")).Ok("publish", "--from-json", other.Name).Is("2 messages confirmed.\n")
		expectCopy(other.Name, "first")
		sh.Feeding(export).Ok("publish", "--from-json")
		expectCopy(s.Name, "5")

		sh.Feeding(export).Fails(4, `"amq.direct" has no binding for the routing key "trip.temp"`, "publish", "--from-json", "-e", "amq.direct")
		sh.Feeding(export).Fails(1, `--from-json(.|\n)*nothing was sent`, "publish", other.Name, "--json")
		other.ExpectCount(2)
	})

	harness.Parallel(t, "a float without a fraction stays a float", func(t *testing.T) {
		s, other, sh := b.NewStream(t, nil), b.NewStream(t, nil), b.Shell(t)
		s.SendHeaders(table{"a": 21.0, "b": int64(21), "c": 1e30, "d": float32(0.1)})
		sh.Feeding(sh.Ok("tail", s.Name, "--no-follow", "--json").Text).Ok("publish", "--from-json", other.Name)
		sh.Ok("tail", other.Name, "--no-follow", "--json").Shows(`"headers":\{"a":21\.0,"b":21,"c":1e\+30,"d":0\.1\}`)
	})

	harness.Parallel(t, "no other queue gets a copy, and none is taken for a repeat", func(t *testing.T) {
		s, rival, sh := b.NewStream(t, nil), b.NewStream(t, nil), b.Shell(t)
		line := func(exchange string) string {
			return `{"exchange":"` + exchange + `","routing_key":"` + rival.Name + `","headers":{"CC":["` + rival.Name + `"],"x-producer-id":"p","x-producer-seq":1},"user_id":"ann","body":"b"}` + "\n"
		}
		sh.Feeding(line("")+line("")+line("amq.direct")).Fails(1, `line 3: .*another queue(.|\n)*2 confirmed`, "publish", "--from-json", s.Name)
		s.ExpectCount(2)
		rival.ExpectCount(0)
	})

	harness.Parallel(t, "mistakes", func(t *testing.T) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		for line, fault := range map[string]string{
			"21.5":                       "cannot be this number",
			`{"temp":21.5}`:              `unknown field "temp"`,
			`{"routing_key":"k"}`:        "body or body_base64",
			`{"body":"a"} {"body":"b"}`:  "more follows",
			`{"body":"a","headers":[1]}`: "headers: want an object",
			`{"body":"a","type":"` + strings.Repeat("t", 256) + `"}`: "255 bytes",
		} {
			sh.Feeding(line).Fails(1, "line 1: .*"+fault, "publish", "--from-json", s.Name)
		}
		s.ExpectCount(0)
		sh.Fails(2, "QUEUE is missing", "publish")
		sh.Fails(2, "not after --from", "tail", s.Name, "--from", "2026-03-03", "--until", "2026-03-03")
		sh.Fails(2, `--key "a/#" is an MQTT filter.*"a.#"`, "tail", s.Name, "--key", "a/#")
		sh.Fails(2, "unknown operator", "tail", s.Name, "--filter", `{"t":{"above":3}}`)
		sh.Fails(2, "did you mean x-max-age", "streams", "create", "typo", "--argument", "x-maxage=1D")
		sh.Fails(4, "", "streams", "show", "typo")
		sh.Start("queues", "create", "lazy", "--argument", "x-colour=red").End(0, "has no effect")
	})
}

// untar returns io.ErrUnexpectedEOF for an archive that was cut short.
func untar(t *testing.T, archive, dir string) error {
	for reader := tar.NewReader(strings.NewReader(archive)); ; {
		header, err := reader.Next()
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return err
		}
		contents, err := io.ReadAll(reader)
		if err != nil {
			return err
		}
		if path := filepath.Join(dir, header.Name); header.Typeflag == tar.TypeDir {
			must(t, os.MkdirAll(path, 0o700))
		} else {
			must(t, errors.Join(os.MkdirAll(filepath.Dir(path), 0o700), os.WriteFile(path, contents, 0o600)))
		}
	}
}

func TestBackupGoesToStandardOutputAsATar(t *testing.T) {
	t.Parallel()
	b, spool, dir := harness.StartBroker(t), t.TempDir(), t.TempDir()
	sh := b.Shell(t).With("TMPDIR=" + spool)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	s.PublishSized(300, harness.KiB)
	s.Bookmark("reader", nil, 40)
	must(t, untar(t, sh.Start("backup", "-").End(0, "Backed up 1 queue to standard output"), dir))
	sh.Fails(2, "--json", "backup", "-", "--json")

	cmd := sh.Command("backup", "-")
	reader, writer, err := os.Pipe()
	must(t, errors.Join(err, reader.Close()))
	cmd.Stdout = writer
	sh.Launch(cmd).End(1, "no backup was made")
	must(t, writer.Close())
	if left, err := os.ReadDir(spool); len(left) > 0 || err != nil {
		t.Errorf("the temporary folder holds %v (%v)", left, err)
	}

	s.Broker = restore(t, dir)
	s.ExpectResume("reader", 41)
	s.Consume("", harness.From("first")).ExpectRest(1)
}
