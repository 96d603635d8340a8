//go:build dist

package dist

import (
	"encoding/json"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"
)

func expectVersion(t *testing.T, binary, want string) {
	t.Helper()
	if got := run(t, binary, "version"); !strings.HasPrefix(got, "runnel "+want) {
		t.Errorf("%s is %q, want version %q", binary, got, want)
	}
}

func TestBareBinarySetsUpWhatThePackageDoes(t *testing.T) {
	r, root, deb := currentRelease(t), t.TempDir(), t.TempDir()
	run(t, "dpkg-deb", "--extract", r.deb(nativeArch), deb)
	run(t, r.binary(nativeArch), "install", "--root", root)
	installed := filepath.Join(root, "usr/local/bin/runnel")
	expectVersion(t, installed, r.version)
	for _, path := range []string{"etc/runnel/config.toml", "usr/lib/systemd/system/runnel.service", "usr/lib/systemd/system/runnel.socket", "usr/lib/sysusers.d/runnel.conf"} {
		want := strings.ReplaceAll(read(t, deb, path), "/usr/bin/", "/usr/local/bin/")
		if got := read(t, root, strings.Replace(path, "usr/", "usr/local/", 1)); got != want {
			t.Errorf("%s differs from the package's:\n%s", path, got)
		}
	}
	// verify prints what it does not understand, and fails on a missing program.
	must(t, os.MkdirAll(filepath.Join(root, "bin"), 0o755))
	must(t, os.WriteFile(filepath.Join(root, "bin/sh"), nil, 0o755))
	verify := exec.Command("systemd-analyze", "verify", "--root="+root, "--recursive-errors=no", "runnel.service", "runnel.socket")
	if output, err := verify.CombinedOutput(); err != nil || len(output) > 0 {
		t.Errorf("%s: %v\n%s", verify, err, output)
	}

	// The installed binary can replace itself.
	var again struct {
		ConfigKept bool `json:"config_kept"`
	}
	must(t, json.Unmarshal([]byte(run(t, installed, "install", "--root", root, "--json")), &again))
	if !again.ConfigKept {
		t.Error("the config was written again")
	}
	expectVersion(t, installed, r.version)
}

func TestMakeInstallAndGoInstall(t *testing.T) {
	t.Parallel()
	sources, root := copySources(t), t.TempDir()
	runIn(t, sources, "make", "install", "DESTDIR="+root, "VERSION=v1.2.3")
	expectVersion(t, filepath.Join(root, "usr/local/bin/runnel"), "1.2.3 ")
	runIn(t, sources, "env", "GOBIN="+root, "go", "install")
	expectVersion(t, filepath.Join(root, "runnel"), "devel ")
}
