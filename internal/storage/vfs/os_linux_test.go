package vfs

import "testing"

func TestSyncfsIsTrustedFromLinux517(t *testing.T) {
	for release, want := range map[string]bool{
		"4.19.0-armmp": false, "5.10.103-v7l+": false, "5.16.20": false, "5.17.0": true, "6.1": true, "unknown": false,
	} {
		if got := releaseReportsSyncfsErrors(release); got != want {
			t.Errorf("%s: got %v", release, got)
		}
	}
}
