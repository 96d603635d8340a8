package testenv

import (
	"os"
	"path/filepath"
	"testing"
)

// verdictRecorder notes how a test would have ended.
type verdictRecorder struct {
	testing.TB
	verdict string
}

func (r *verdictRecorder) Fatalf(string, ...any) { r.verdict = "failed" }
func (r *verdictRecorder) Skipf(string, ...any)  { r.verdict = "skipped" }

func TestMissingProgramSkipsUnlessRequired(t *testing.T) {
	dir := t.TempDir()
	present := filepath.Join(dir, "present")
	if err := os.WriteFile(present, nil, 0o755); err != nil {
		t.Fatal(err)
	}
	t.Setenv("PATH", dir)
	for _, c := range []struct{ name, require, path, verdict string }{
		{"present", "", present, ""},
		{"present", "1", present, ""},
		{"absent", "", "", "skipped"},
		{"absent", "1", "", "failed"},
	} {
		t.Setenv(requireVariable, c.require)
		recorder := &verdictRecorder{TB: t}
		if path := Program(recorder, c.name); path != c.path || recorder.verdict != c.verdict {
			t.Errorf("%+v: got path %q and verdict %q", c, path, recorder.verdict)
		}
	}
}
