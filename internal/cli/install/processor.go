package install

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
)

// machinePosition is where an ELF header says which processor the program is for.
const machinePosition = 18

var archByMachine = map[uint16]string{40: "armhf", 62: "amd64", 183: "arm64"}

// checkProcessor refuses a binary of another kind than systemd itself. A 64-bit
// kernel under a 32-bit system, as on many Raspberry Pis, runs both kinds, but
// the unit's SystemCallArchitectures=native would kill it at its first call.
func (s system) checkProcessor(program []byte) error {
	manager, err := os.Open(s.path("/usr/lib/systemd/systemd"))
	if err != nil {
		if manager, err = os.Open(s.path("/lib/systemd/systemd")); err != nil {
			return nil // an image may get its systemd later
		}
	}
	defer manager.Close()
	want, have := archOf(manager), archOf(bytes.NewReader(program))
	if want != "" && have != "" && want != have {
		return fmt.Errorf("this runnel is for %s, but the system is %s; install the %s one", have, want, want)
	}
	return nil
}

// archOf returns "" for a program of a kind that runnel is not released for.
func archOf(program io.Reader) string {
	var header [machinePosition + 2]byte
	if _, err := io.ReadFull(program, header[:]); err != nil || !bytes.HasPrefix(header[:], []byte("\x7fELF")) {
		return ""
	}
	return archByMachine[binary.LittleEndian.Uint16(header[machinePosition:])]
}
