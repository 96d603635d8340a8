package cli

import (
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
	if info, ok := debug.ReadBuildInfo(); ok && info.Main.Version != "" && info.Main.Version != "(devel)" {
		return info.Main.Version // from a plain go build or go install
	}
	return "devel"
}
