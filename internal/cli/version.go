package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"runnel/internal/cli/command"
)

// version is set by the Makefile, through the linker.
var version string

var versionCommand = command.Command{
	Name:    "version",
	Summary: "Print the version",
	Details: "Prints runnel's version, and the Go release and platform it was built for.",
	Options: []command.Option{command.JSONOption},
	Run: func(c command.Call) error {
		v := struct {
			Version string `json:"version"`
			Go      string `json:"go"`
			OS      string `json:"os"`
			Arch    string `json:"arch"`
		}{currentVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH}
		return c.Done(v, "runnel %s (%s, %s/%s)", v.Version, v.Go, v.OS, v.Arch)
	},
}

func currentVersion() string {
	if version != "" {
		return version
	}
	info, ok := debug.ReadBuildInfo()
	if !ok {
		return "devel"
	}
	return versionOfBuild(info)
}

// versionOfBuild names a plain go build or go install, by its commit if Go gave it no version.
func versionOfBuild(info *debug.BuildInfo) string {
	if info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version
	}
	name, dirty := "devel", ""
	for _, setting := range info.Settings {
		switch {
		case setting.Key == "vcs.revision":
			name = fmt.Sprintf("devel+g%.8s", setting.Value)
		case setting.Key == "vcs.modified" && setting.Value == "true":
			dirty = "+dirty"
		}
	}
	return name + dirty
}
