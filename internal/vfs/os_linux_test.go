package vfs

import "testing"

func TestSyncfsIsTrustedFromLinux58(t *testing.T) {
	for release, want := range map[string]bool{
		"4.19.0-armmp": false, "5.7.19": false, "5.8.0": true, "5.10.103-v7l+": true, "6.1": true, "unknown": false,
	} {
		if got := releaseReportsSyncfsErrors(release); got != want {
			t.Errorf("%s: got %v", release, got)
		}
	}
}
