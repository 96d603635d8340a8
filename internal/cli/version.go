package cli

import (
	"fmt"
	"runtime"
	"runtime/debug"

	"runnel/internal/config"
)

// version is set by the Makefile, through the linker.
var version string

var versionCommand = command{
	name:    "version",
	summary: "Print the version",
	details: "Prints runnel's version, and the Go release and platform it was built for.",
	run: func(p process, _ config.Sources) int {
		fmt.Fprintf(p.stdout, "runnel %s (%s, %s/%s)\n", currentVersion(), runtime.Version(), runtime.GOOS, runtime.GOARCH)
		return exitOK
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
