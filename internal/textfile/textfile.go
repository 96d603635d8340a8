// Package textfile reads the small files that people write and name: a config,
// definitions, a certificate.
package textfile

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"
	"unicode/utf16"

	"runnel/internal/units"
)

// Read returns a file, which may be a pipe. The limit stops a wrong path, such
// as a segment or a device, from filling memory. Its errors leave out the path.
func Read(path string, maxBytes int64) (data []byte, err error) {
	file, err := os.Open(path)
	if err == nil {
		defer file.Close()
		data, err = io.ReadAll(io.LimitReader(file, maxBytes+1))
	}
	if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
		return nil, pathErr.Err
	}
	if int64(len(data)) > maxBytes {
		return nil, fmt.Errorf("it is larger than the limit of %s", units.FormatBytes(maxBytes))
	}
	return data, err
}

// UTF8 undoes what Windows does to text: PowerShell saves it as UTF-16, and
// Notepad adds a byte order mark. The result may alias data.
func UTF8(data []byte) []byte {
	if order := utf16Order(data); order != nil {
		words := make([]uint16, len(data)/2)
		for i := range words {
			words[i] = order.Uint16(data[2*i:])
		}
		data = []byte(string(utf16.Decode(words)))
	}
	return bytes.TrimLeft(data, "\ufeff")
}

// utf16Order returns nil for UTF-8. TOML and JSON start with an ASCII character
// and have no NUL, so UTF-16 shows even without its mark.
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
