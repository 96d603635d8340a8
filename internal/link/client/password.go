package client

import (
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"runnel/internal/textfile"
)

// MaxPasswordBytes keeps a login within the smallest frame that a broker must take.
const MaxPasswordBytes = 1024

// ReadPassword returns the one line of a file.
func ReadPassword(path string) (string, error) {
	file, err := os.Open(path)
	if err != nil {
		return "", fmt.Errorf("cannot read the password: %w", err)
	}
	defer file.Close()
	return PasswordFrom(file)
}

// PasswordFrom returns the one line that r holds, without its line ending.
func PasswordFrom(r io.Reader) (string, error) {
	// Even as UTF-16, a file that reaches this limit holds too much.
	data, err := io.ReadAll(io.LimitReader(r, 4*MaxPasswordBytes))
	password := strings.TrimSuffix(strings.TrimSuffix(string(textfile.UTF8(data)), "\n"), "\r")
	switch {
	case err != nil:
		return "", fmt.Errorf("cannot read the password: %w", err)
	case password == "":
		return "", errors.New("the password is empty")
	case len(password) > MaxPasswordBytes:
		return "", fmt.Errorf("the password is longer than %d bytes", MaxPasswordBytes)
	case strings.ContainsAny(password, "\n\x00"):
		return "", errors.New("the password must be one line of text")
	}
	return password, nil
}
