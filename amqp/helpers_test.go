package amqp

import (
	"encoding/hex"
	"errors"
	"flag"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

var update = flag.Bool("update", false, "rewrite the golden files in testdata")

// checkGolden compares lines with a file in testdata.
func checkGolden(t *testing.T, name string, lines []string) {
	t.Helper()
	path := filepath.Join("testdata", name)
	if *update {
		if err := os.WriteFile(path, []byte(strings.Join(lines, "\n")+"\n"), 0o644); err != nil {
			t.Fatal(err)
		}
	}
	golden, err := os.ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	want := strings.Split(strings.TrimSpace(string(golden)), "\n")
	if len(lines) != len(want) {
		t.Fatalf("%s has %d lines, the test made %d", path, len(want), len(lines))
	}
	for i := range want {
		if lines[i] != want[i] {
			t.Errorf("%s:%d:\n got %s\nwant %s", path, i+1, lines[i], want[i])
		}
	}
}

// unhex decodes hex digits, which may be grouped with spaces.
func unhex(digits string) []byte {
	raw, err := hex.DecodeString(strings.ReplaceAll(digits, " ", ""))
	if err != nil {
		panic(err)
	}
	return raw
}

// wireValue returns the value with that type octet and those bytes.
func wireValue(tag byte, digits string) Value {
	return decodeValue(append([]byte{tag}, unhex(digits)...))
}

func payloadOf(frame []byte) []byte {
	return frame[frameStartBytes : len(frame)-1]
}

func wantError(t *testing.T, err error, code ReplyCode, text string) {
	t.Helper()
	var fault *Error
	if !errors.As(err, &fault) || fault.Code != code || !strings.Contains(fault.Text, text) {
		t.Errorf("error = %v, want %v that mentions %q", err, code, text)
	}
}

// nestedTable returns a table of that depth, with arrays at every other level.
func nestedTable(depth int) Table {
	v := Int32(1)
	for level := 1; level < depth; level++ {
		if level%2 == 0 {
			v = TableValue(Table{}.With("k", v))
		} else {
			v = ArrayValue(Array{}.With(v))
		}
	}
	return Table{}.With("k", v)
}
