package config

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"strings"
	"unicode/utf16"

	"runnel/internal/units"
)

// maxFileBytes stops a wrong path, such as a segment or a device, from filling memory.
const maxFileBytes = 256 * units.KiB

// readText returns a file as UTF-8 with LF line ends. Its errors leave out the path.
func readText(path string) (string, error) {
	data, err := readAtMost(path, maxFileBytes+1)
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return "", pathErr.Err
	}
	if err != nil {
		return "", err
	}
	if len(data) > maxFileBytes {
		return "", fmt.Errorf("it is larger than %s", units.FormatBytes(maxFileBytes))
	}
	return decodeText(data), nil
}

func readAtMost(path string, limit int64) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	return io.ReadAll(io.LimitReader(file, limit))
}

// decodeText undoes what editors add: a byte order mark, UTF-16, and CRLF or CR line ends.
func decodeText(data []byte) string {
	text := string(data)
	if order := utf16Order(data); order != nil {
		words := make([]uint16, len(data)/2)
		for i := range words {
			words[i] = order.Uint16(data[2*i:])
		}
		text = string(utf16.Decode(words))
	}
	text = strings.TrimLeft(text, "\ufeff")
	return strings.NewReplacer("\r\n", "\n", "\r", "\n").Replace(text)
}

// utf16Order returns nil for UTF-8. TOML starts with an ASCII character and has
// no NUL, so UTF-16 shows even without its mark.
func utf16Order(data []byte) binary.ByteOrder {
	switch {
	case len(data) < 2 || len(data)%2 != 0:
		return nil
	case bytes.HasPrefix(data, []byte{0xff, 0xfe}), data[0] != 0 && data[1] == 0:
		return binary.LittleEndian
	case bytes.HasPrefix(data, []byte{0xfe, 0xff}), data[0] == 0 && data[1] != 0:
		return binary.BigEndian
	}
	return nil
}
