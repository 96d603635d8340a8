// Package textfile reads the small files that people write and name: a config,
// definitions, a certificate.
package textfile

import (
	"errors"
	"fmt"
	"io"
	"io/fs"
	"os"

	"golang.org/x/text/encoding/unicode"
	"golang.org/x/text/transform"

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
// Notepad adds a byte order mark. Text without a mark is left as it is.
func UTF8(data []byte) []byte {
	text, _, _ := transform.Bytes(unicode.BOMOverride(transform.Nop), data) // these decoders never fail
	return text
}

// NewUTF8Reader is UTF8 for text that may be long.
func NewUTF8Reader(r io.Reader) io.Reader {
	return transform.NewReader(r, unicode.BOMOverride(transform.Nop))
}
