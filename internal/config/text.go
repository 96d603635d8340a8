package config

import (
	"strings"

	"runnel/internal/textfile"
	"runnel/internal/units"
)

const maxFileBytes = 256 * units.KiB

// readText returns a file as UTF-8 with LF line ends. Its errors leave out the path.
func readText(path string) (string, error) {
	data, err := textfile.Read(path, maxFileBytes)
	return decodeText(data), err
}

func decodeText(data []byte) string {
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(string(textfile.UTF8(data)))
}
