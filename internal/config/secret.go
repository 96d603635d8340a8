package config

import (
	"fmt"
	"strings"
	"unicode/utf8"
)

// A Secret is text that hides itself when it is printed, logged or encoded.
// string(secret) gives the text.
type Secret string

const hidden = "(hidden)"

func (Secret) String() string { return hidden }

// GoString hides the secret from %#v.
func (Secret) GoString() string { return hidden }

// MarshalText hides the secret from JSON and from log handlers.
func (Secret) MarshalText() ([]byte, error) { return []byte(hidden), nil }

const (
	maxSecretLength = 1024
	notShown        = "this value (not shown)"
)

func secretField(target *Secret, least int) field {
	accepts := fmt.Sprintf("%d to %d characters", least, maxSecretLength)
	return orEmpty((*string)(target), field{accepts: accepts, freeText: true, secret: true, set: func(text string) (string, bool) {
		*target = Secret(text)
		length := utf8.RuneCountInString(text)
		return "", least <= length && length <= maxSecretLength
	}})
}

// readSecret returns what the file at path holds, less the line end that editors add.
func readSecret(key, path string, least int) (string, error) {
	text, err := readText(path)
	if err != nil {
		return "", fmt.Errorf("cannot read %s %q: %w", key, path, err)
	}
	text = strings.TrimRight(text, "\n")
	if strings.ContainsRune(text, 0) {
		return "", fmt.Errorf("%s %q is not UTF-8 text; save the file as UTF-8", key, path)
	}
	length := utf8.RuneCountInString(text)
	if length < least || length > maxSecretLength || strings.Contains(text, "\n") {
		return "", fmt.Errorf("%s %q must hold one line of %d to %d characters", key, path, least, maxSecretLength)
	}
	return text, nil
}

// mayHoldSecret judges a line that is not TOML, whose key cannot be relied on.
func mayHoldSecret(line string) bool {
	key, _, _ := strings.Cut(strings.ToLower(line), "=")
	if strings.HasSuffix(strings.TrimSpace(key), "_file") {
		return false
	}
	lower := strings.ToLower(line)
	return strings.Contains(lower, "secr") || strings.Contains(lower, "passw") || hideLogins(line) != line
}

// hideLogins blanks the user and password of a URL, even one that is malformed
// or was put under the wrong key.
func hideLogins(text string) string {
	at := strings.LastIndexByte(text, '@')
	if at < 0 {
		return text
	}
	scheme, login, isURL := strings.Cut(text[:at], "://")
	switch {
	case isURL && strings.Contains(login, ":"):
		return scheme + "://" + hidden + text[at:]
	case !isURL && strings.Contains(scheme, ":"):
		return hidden + text[at:]
	}
	return text
}
