//go:build dist

package dist

import (
	"cmp"
	"debug/buildinfo"
	"debug/elf"
	"os"
	"path/filepath"
	"runtime/debug"
	"slices"
	"strings"
	"testing"
)

const maxBinaryBytes = 16_000_000

var (
	machines = map[string]elf.Machine{"amd64": elf.EM_X86_64, "arm64": elf.EM_AARCH64, "armhf": elf.EM_ARM}

	allowedModules = []string{
		"github.com/BurntSushi/toml",
		"github.com/coder/websocket",
		"github.com/klauspost/compress",
		"github.com/rabbitmq/amqp091-go",
		"golang.org/x/sys",
		"golang.org/x/text",
	}
)

func forEachArch(t *testing.T, test func(t *testing.T, r release, arch string)) {
	r := currentRelease(t)
	for _, arch := range strings.Fields(cmp.Or(os.Getenv("ARCHES"), "amd64 arm64 armhf")) {
		t.Run(arch, func(t *testing.T) { test(t, r, arch) })
	}
}

func TestEveryFileHasItsChecksum(t *testing.T) {
	forEachArch(t, func(t *testing.T, r release, arch string) {
		verified := strings.Split(runIn(t, r.dir, "env", "LC_ALL=C", "sha256sum", "--check", "--strict", "SHA256SUMS"), "\n")
		for _, path := range []string{r.binary(arch), r.tarball(arch), r.deb(arch), "NOTICES"} {
			if !slices.Contains(verified, filepath.Base(path)+": OK") {
				t.Errorf("%s is not among %q", path, verified)
			}
		}
	})
}

func TestBinariesAreSmallStaticAndCredited(t *testing.T) {
	forEachArch(t, func(t *testing.T, r release, arch string) {
		if size := len(read(t, r.binary(arch))); size >= maxBinaryBytes {
			t.Errorf("the binary has %d bytes", size)
		}
		program, err := elf.Open(r.binary(arch))
		must(t, err)
		defer program.Close()
		dynamic := slices.ContainsFunc(program.Progs, func(p *elf.Prog) bool { return p.Type == elf.PT_INTERP || p.Type == elf.PT_DYNAMIC })
		if dynamic || program.Machine != machines[arch] {
			t.Errorf("the binary is for %v, and dynamic is %v", program.Machine, dynamic)
		}
		info, err := buildinfo.ReadFile(r.binary(arch))
		must(t, err)
		if arch == "armhf" && !slices.Contains(info.Settings, debug.BuildSetting{Key: "GOARM", Value: "6"}) {
			t.Errorf("it would not run on ARMv6: %v", info.Settings)
		}
		notices := read(t, r.dir, "NOTICES")
		if len(info.Deps) == 0 || !strings.Contains(notices, "The Go Authors") {
			t.Errorf("there are %d modules, and the notices are:\n%s", len(info.Deps), notices)
		}
		for _, module := range info.Deps {
			if !slices.Contains(allowedModules, module.Path) {
				t.Errorf("%s may not be linked", module.Path)
			}
			if !strings.Contains(notices, module.Path+" "+module.Version) {
				t.Errorf("%s has no licence notice", module.Path)
			}
		}
	})
}

func TestArchivesHoldTheSameFiles(t *testing.T) {
	forEachArch(t, func(t *testing.T, r release, arch string) {
		deb, tarball := t.TempDir(), t.TempDir()
		run(t, "dpkg-deb", "--raw-extract", r.deb(arch), deb)
		run(t, "tar", "--extract", "--strip-components=1", "--file", r.tarball(arch), "--directory", tarball)
		for _, file := range []struct{ source, inDeb, inTarball string }{
			{r.binary(arch), "usr/bin/runnel", "runnel"},
			{r.dir + "/NOTICES", "usr/share/doc/runnel/copyright", "NOTICES"},
			{moduleRoot + "/CHANGELOG.md", "usr/share/doc/runnel/CHANGELOG.md", "CHANGELOG.md"},
			{moduleRoot + "/config.toml", "usr/share/doc/runnel/config.toml", "config.toml"},
			{moduleRoot + "/systemd/config.toml", "etc/runnel/config.toml", "systemd/config.toml"},
			{moduleRoot + "/systemd/runnel.service", "usr/lib/systemd/system/runnel.service", "systemd/runnel.service"},
		} {
			if want := read(t, file.source); read(t, deb, file.inDeb) != want || read(t, tarball, file.inTarball) != want {
				t.Errorf("an archive's copy of %s differs", file.source)
			}
		}
		if got, want := run(t, "dpkg-deb", "--show", "--showformat=${Package} ${Version} ${Architecture}", r.deb(arch)), "runnel "+r.version+" "+arch; got != want {
			t.Errorf("the package calls itself %q, want %q", got, want)
		}
		if got := read(t, deb, "DEBIAN/conffiles"); got != "/etc/runnel/config.toml\n" {
			t.Errorf("the conffiles are %q", got)
		}
	})
}

// The second build has another folder, time, time zone and umask, and other file dates.
func TestReleaseIsReproducible(t *testing.T) {
	t.Parallel()
	first, sources := currentRelease(t), copySources(t)
	runIn(t, sources, "sh", "-c", `umask 077 && exec env "$@" build/dist`, "sh",
		"TZ=Asia/Kathmandu", "ARCHES="+nativeArch, "VERSION="+first.version,
		"SOURCE_DATE_EPOCH="+cmp.Or(os.Getenv("SOURCE_DATE_EPOCH"), run(t, "git", "log", "-1", "--format=%ct")),
		"MAINTAINER="+run(t, "dpkg-deb", "--field", first.deb(nativeArch), "Maintainer"))
	second := openRelease(t, filepath.Join(sources, "dist"))
	for _, path := range []func(release, string) string{release.binary, release.tarball, release.deb} {
		if read(t, path(first, nativeArch)) != read(t, path(second, nativeArch)) {
			t.Errorf("%s differs between two builds", filepath.Base(path(first, nativeArch)))
		}
	}
}

func TestVersionsRiseWithHistory(t *testing.T) {
	dir := t.TempDir()
	must(t, os.Mkdir(filepath.Join(dir, "build"), 0o755))
	run(t, "cp", "build/version", filepath.Join(dir, "build"))
	previous := "0"
	for _, step := range []struct{ script, wantPrefix string }{
		{"true", "0.0.0"},
		{"git init && git add . && commit 2027-01-01", "0.0.0+20270101000000.g"},
		{"commit 2027-01-02", "0.0.0+20270102000000.g"},
		{"git tag v1.2.0-rc1", "1.2.0~rc1"},
		{"commit 2027-01-03", "1.2.0~rc1+20270103000000.g"},
		{"commit 2027-01-04 && git tag v1.2.0", "1.2.0"},
		{"commit 2027-01-05", "1.2.0+20270105000000.g"},
		{"echo >>build/version", "1.2.0+20270105000000.g"},
	} {
		const commit = `commit() { GIT_COMMITTER_DATE=$1T00:00:00Z git -c user.name=test -c user.email=test@localhost commit --allow-empty -m "$1"; }; `
		runIn(t, dir, "env", "GIT_CONFIG_GLOBAL=/dev/null", "sh", "-c", commit+step.script)
		version := runIn(t, dir, "sh", "build/version")
		if !strings.HasPrefix(version, step.wantPrefix) {
			t.Errorf("after %q the version is %q, want %q...", step.script, version, step.wantPrefix)
		}
		run(t, "dpkg", "--compare-versions", version, "gt", previous)
		previous = version
	}
}
