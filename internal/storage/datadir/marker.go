package datadir

import (
	"errors"
	"fmt"
	"io/fs"
	"strconv"
	"strings"

	"runnel/internal/storage/vfs"
)

const (
	formatVersion = 2
	formatPrefix  = "runnel data format "
	// maxMarkerBytes leaves a later version room to say more.
	maxMarkerBytes = 64 << 10
)

// ErrNewerFormat reports a data folder that a later version of runnel wrote.
var ErrNewerFormat = errors.New("the data folder has a newer format")

// marker says the version twice, so that one flipped bit cannot make the
// folder look newer and keep the broker from starting.
func marker(version int) string {
	return strings.Repeat(formatPrefix+strconv.Itoa(version)+"\n", 2)
}

// Marker is the state of the file that names the format.
type Marker int

const (
	MarkerSound Marker = iota
	// MarkerOld is format 1. Format 2 only adds to it, so a new marker is the whole migration.
	MarkerOld
	MarkerMissing
	MarkerDamaged
)

// ReadMarker fails with ErrNewerFormat if every readable line names a later version.
func (f Folder) ReadMarker() (Marker, error) {
	contents, err := vfs.ReadFile(f.fs, f.MarkerPath(), maxMarkerBytes)
	switch {
	case errors.Is(err, fs.ErrNotExist):
		return MarkerMissing, nil
	case errors.Is(err, fs.ErrPermission):
		return MarkerDamaged, err
	case string(contents) == marker(formatVersion):
		return MarkerSound, nil
	case string(contents) == marker(1):
		return MarkerOld, nil
	}
	lowest := 0
	for line := range strings.Lines(string(contents)) {
		digits, ok := strings.CutPrefix(strings.TrimSpace(line), formatPrefix)
		if version, err := strconv.Atoi(digits); ok && err == nil && version > 0 && (lowest == 0 || version < lowest) {
			lowest = version
		}
	}
	if lowest > formatVersion {
		return MarkerDamaged, fmt.Errorf("%w: it is %d, and this runnel reads up to %d", ErrNewerFormat, lowest, formatVersion)
	}
	return MarkerDamaged, nil
}

func (f Folder) writeMarker() error {
	return vfs.WriteAtomic(f.fs, f.MarkerPath(), []byte(marker(formatVersion)))
}

// KeepMarkerAside copies a damaged marker, which is only of interest to a person.
func (f Folder) KeepMarkerAside() {
	if bad, err := vfs.ReadFile(f.fs, f.MarkerPath(), maxMarkerBytes); err == nil && len(bad) > 0 {
		_, _ = vfs.KeepAside(f.fs, f.MarkerPath(), 0, int64(len(bad)))
	}
}
