package local

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/internal/cli/command"
)

func writeFile(t *testing.T, path, contents string) {
	t.Helper()
	if err := os.MkdirAll(filepath.Dir(path), 0o700); err != nil {
		t.Fatal(err)
	}
	if err := os.WriteFile(path, []byte(contents), 0o600); err != nil {
		t.Fatal(err)
	}
}

func TestLocate(t *testing.T) {
	here, root := t.TempDir(), t.TempDir()
	t.Chdir(here)
	var warnings strings.Builder
	expect := func(want string, environ ...string) {
		t.Helper()
		c, err := command.Command{}.Parse(command.Process{Root: root, Environ: environ, Stderr: &warnings}, nil)
		if err != nil {
			t.Fatal(err)
		}
		if got, err := Locate(c); err != nil || got.socket != want {
			t.Errorf("got %+v, %v; want %s", got, err, want)
		}
	}
	local, usual := here+"/runnel-data/admin.sock", root+"/var/lib/runnel/admin.sock"
	expect(local)

	writeFile(t, local, "") // left by an earlier trial, which must not hide the installed broker
	for contents, want := range map[string]string{
		"":                                 root + "/var/lib/runnel/runnel-data/admin.sock",
		"data_dir = '/srv/q'":              "/srv/q/admin.sock",
		"data_dir = 'q'":                   root + "/var/lib/runnel/q/admin.sock",
		"[admin]\nsocket = '/run/r.sock'":  "/run/r.sock",
		"data_dir = 'q'\nadmin.socket='s'": root + "/var/lib/runnel/s",
		"half an edit":                     usual,
	} {
		writeFile(t, root+InstalledConfig, contents)
		expect(want)
	}
	if strings.Count(warnings.String(), "has mistakes") != 1 {
		t.Errorf("warnings: %q", warnings.String())
	}
	expect("/named/admin.sock", "RUNNEL_DATA_DIR=/named")

	if err := os.Remove(local); err != nil {
		t.Fatal(err)
	}
	listener, err := net.Listen("unix", "runnel-data/admin.sock")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	expect(local)
}

func TestUnreachableBrokerNamesTheFix(t *testing.T) {
	root := t.TempDir()
	expect := func(cause error, want string) {
		t.Helper()
		c := command.Call{Process: command.Process{Root: root}}
		err := ExplainSocket(c, fmt.Errorf("wrapped: %w", &api.UnreachableError{Socket: "/s", Err: cause}))
		if command.ExitStatus(err) != command.ExitUnreachable || !strings.Contains(err.Error(), "/s") || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
	expect(fs.ErrNotExist, `"runnel serve"`)
	writeFile(t, root+InstalledConfig, "")
	expect(fs.ErrNotExist, "systemctl start runnel")
	expect(fs.ErrPermission, "with sudo")
}
