package disk

import (
	"os"
	"path/filepath"
	"testing"

	"runnel/test/harness"
)

func TestAFolderWithOtherFilesKeepsThem(t *testing.T) {
	t.Parallel()
	b := harness.NewBroker(t)
	plant := func(name string) string {
		path := filepath.Join(b.DataDir, name)
		must(t, os.MkdirAll(filepath.Dir(path), 0o700))
		must(t, os.WriteFile(path, []byte("mine"), 0o600))
		return path
	}
	expectKept := func(path string) {
		contents, err := os.ReadFile(path)
		must(t, err)
		harness.ExpectEqual(t, path, string(contents), "mine")
	}
	clock := plant("clock")
	output, err := b.Command().CombinedOutput()
	if err == nil {
		t.Fatalf("the broker started on a folder with another's clock file: %s", output)
	}
	expectKept(clock)

	must(t, os.Remove(clock))
	others := []string{plant("probe"), plant("transient/2024/photo")}
	b.Start()
	b.Stop()
	for _, path := range others {
		expectKept(path)
	}
}
