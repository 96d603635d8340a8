//go:build dist

package dist

import (
	"bytes"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"runnel/test/support/testenv"
)

const moduleRoot = "../.."

// nativeArch is Debian's name for this machine.
var nativeArch = map[string]string{"amd64": "amd64", "arm64": "arm64", "arm": "armhf"}[runtime.GOARCH]

var must = testenv.Must

// run returns what a program that must succeed has printed.
func run(t *testing.T, program string, args ...string) string {
	t.Helper()
	return runIn(t, moduleRoot, program, args...)
}

func runIn(t *testing.T, dir, program string, args ...string) string {
	t.Helper()
	var stderr bytes.Buffer
	cmd := exec.Command(program, args...)
	cmd.Dir, cmd.Stderr = dir, &stderr
	output, err := cmd.Output()
	if err != nil {
		t.Fatalf("%s: %v\n%s%s", cmd, err, output, &stderr)
	}
	return strings.TrimSpace(string(output))
}

func read(t *testing.T, path ...string) string {
	t.Helper()
	content, err := os.ReadFile(filepath.Join(path...))
	must(t, err)
	return string(content)
}

func exists(path ...string) bool {
	_, err := os.Lstat(filepath.Join(path...))
	return err == nil
}

// A release is a folder that build/dist has written.
type release struct{ dir, version string }

func openRelease(t *testing.T, dir string) release {
	t.Helper()
	dir, err := filepath.Abs(dir)
	must(t, err)
	debs, _ := filepath.Glob(filepath.Join(dir, "runnel_*_"+nativeArch+".deb"))
	if len(debs) != 1 {
		t.Fatalf(`%s has %d packages for this machine; run "make dist"`, dir, len(debs))
	}
	return release{dir, strings.Split(filepath.Base(debs[0]), "_")[1]}
}

func currentRelease(t *testing.T) release {
	t.Helper()
	return openRelease(t, filepath.Join(moduleRoot, "dist"))
}

func (r release) binary(arch string) string {
	return filepath.Join(r.dir, "runnel_"+r.version+"_linux_"+arch)
}

func (r release) tarball(arch string) string { return r.binary(arch) + ".tar.gz" }

func (r release) deb(arch string) string {
	return filepath.Join(r.dir, "runnel_"+r.version+"_"+arch+".deb")
}

// copySources returns a copy of the working tree, without its history.
func copySources(t *testing.T) string {
	t.Helper()
	dir := t.TempDir()
	run(t, "bash", "-o", "pipefail", "-c", `tar --create --exclude=./{.git,bin,dist,test,runnel-data} . | tar --extract --touch --directory "$0"`, dir)
	return dir
}
