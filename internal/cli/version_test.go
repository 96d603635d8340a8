package cli

import (
	"runtime/debug"
	"testing"
)

func TestAPlainGoInstallIsNamedAfterItsCommit(t *testing.T) {
	commit := debug.BuildSetting{Key: "vcs.revision", Value: "3ba336c0123456789"}
	devel := debug.Module{Version: "(devel)"}
	for want, info := range map[string]*debug.BuildInfo{
		"devel":                 {Main: devel},
		"devel+g3ba336c0":       {Main: devel, Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "false"}}},
		"devel+g3ba336c0+dirty": {Main: devel, Settings: []debug.BuildSetting{commit, {Key: "vcs.modified", Value: "true"}}},
		"v1.2.0":                {Main: debug.Module{Version: "v1.2.0"}, Settings: []debug.BuildSetting{commit}},
	} {
		if got := versionOfBuild(info); got != want {
			t.Errorf("got %q, want %q", got, want)
		}
	}
}
