package config

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"strconv"
	"strings"
	"time"
	"unicode"

	"runnel/internal/units"
)

// A field reads one kind of value. The file, variables and flags all reach it
// as text, so they accept the same spellings.
type field struct {
	// accepts describes the range, to follow "want". config.toml repeats it.
	accepts string
	// set stores a good value. For a bad one it gives the likely fix, if it knows one.
	set func(text string) (fix string, ok bool)
	// freeText marks a field that would take `true` or `5` for a name.
	freeText bool
	// secret marks a field whose value no message may show.
	secret bool
	// setNested takes a list or a table from the file. Most fields have none.
	setNested func(value any) (fix string, ok bool)
}

// read stores text, or says what is accepted instead.
func (f field) read(text string) error {
	if !f.freeText {
		text = strings.TrimSpace(text)
	}
	if fix, ok := f.set(text); !ok {
		return f.refusal(fix)
	}
	return nil
}

func (f field) readNested(value any) error {
	if f.setNested == nil {
		return f.refusal("")
	}
	if fix, ok := f.setNested(value); !ok {
		return f.refusal(fix)
	}
	return nil
}

func (f field) refusal(fix string) error {
	if fix == "" {
		return errors.New("want " + f.accepts)
	}
	return fmt.Errorf("want %s; %s", f.accepts, fix)
}

func didYouMean(text string) string {
	return fmt.Sprintf("did you mean %q?", text)
}

// orZero lets a number, size or duration also be 0, which turns it off.
func orZero[T ~int64](target *T, f field) field {
	return field{accepts: "0, or " + f.accepts, set: func(text string) (string, bool) {
		size, sizeErr := units.ParseBytes(text)
		span, spanErr := time.ParseDuration(text)
		if sizeErr == nil && size == 0 || spanErr == nil && span == 0 {
			*target = 0
			return "", true
		}
		return f.set(text)
	}}
}

// orEmpty lets a string also be empty, which turns it off.
func orEmpty(target *string, f field) field {
	return orEmptyFor("none", target, f)
}

func orEmptyFor(meaning string, target *string, f field) field {
	return field{accepts: f.accepts + `, or "" for ` + meaning, freeText: f.freeText, secret: f.secret, set: func(text string) (string, bool) {
		if text == "" {
			*target = ""
			return "", true
		}
		return f.set(text)
	}}
}

func boolField(target *bool) field {
	return field{accepts: "true or false", set: func(text string) (string, bool) {
		value, err := strconv.ParseBool(text)
		if err == nil {
			*target = value
		}
		return "", err == nil
	}}
}

func choiceField(target *string, choices ...string) field {
	accepts := `"` + strings.Join(choices[:len(choices)-1], `", "`) + `" or "` + choices[len(choices)-1] + `"`
	return field{accepts: accepts, set: func(text string) (string, bool) {
		text = strings.ToLower(text)
		if slices.Contains(choices, text) {
			*target = text
			return "", true
		}
		if near, ok := Nearest(text, choices); ok {
			return didYouMean(near), false
		}
		return "", false
	}}
}

func countField[T int | int64](target *T, least, most T) field {
	accepts := fmt.Sprintf("a whole number from %d to %d", least, most)
	return field{accepts: accepts, set: func(text string) (string, bool) {
		n, err := strconv.ParseInt(text, 10, 64)
		if err != nil || n < int64(least) || n > int64(most) {
			return "", false
		}
		*target = T(n)
		return "", true
	}}
}

func sizeField[T int | int64](target *T, least, most int64) field {
	accepts := fmt.Sprintf("a size from %s to %s", units.FormatBytes(least), units.FormatBytes(most))
	parse := func(text string) (int64, bool) {
		n, err := units.ParseBytes(text)
		return n, err == nil && least <= n && n <= most
	}
	return field{accepts: accepts, set: func(text string) (string, bool) {
		if n, ok := parse(text); ok {
			*target = T(n)
			return "", true
		}
		for _, guess := range []string{strings.ToUpper(text) + "iB", text + "B", text + "MiB", text + "KiB"} {
			if _, ok := parse(guess); ok {
				return didYouMean(guess), false
			}
		}
		if _, err := units.ParseBytes(text); err != nil {
			return "write a number and one of B, kB, MB, GB, TB, KiB, MiB, GiB and TiB", false
		}
		return "", false
	}}
}

func durationField(target *time.Duration, least, most time.Duration) field {
	accepts := fmt.Sprintf("a time from %s to %s", formatDuration(least), formatDuration(most))
	return timeField(target, accepts, func(d time.Duration) bool { return least <= d && d <= most })
}

func secondsField(target *time.Duration, most time.Duration) field {
	accepts := fmt.Sprintf("a time from 1s to %s in whole seconds", formatDuration(most))
	return timeField(target, accepts, func(d time.Duration) bool { return 0 < d && d <= most && d%time.Second == 0 })
}

func timeField(target *time.Duration, accepts string, allowed func(time.Duration) bool) field {
	return field{accepts: accepts, set: func(text string) (string, bool) {
		d, err := parseDuration(text)
		if err == nil && allowed(d) {
			*target = d
			return "", true
		}
		if err == nil {
			return "", false
		}
		tight := strings.Join(strings.Fields(text), "")
		for _, guess := range []string{tight, tight + "s", tight + "ms", strings.ToLower(tight), strings.ToUpper(tight)} {
			if d, err := parseDuration(guess); err == nil && allowed(d) {
				return didYouMean(guess), false
			}
		}
		return "write a number and one of ms, s, m, h, D, M and Y", false
	}}
}

// parseDuration takes an age ("7D") or a Go duration ("500ms", "1h30m").
func parseDuration(text string) (time.Duration, error) {
	if d, err := units.ParseAge(text); err == nil {
		return d, nil
	}
	return time.ParseDuration(text)
}

func formatDuration(d time.Duration) string {
	for _, unit := range []struct {
		length time.Duration
		name   string
	}{{units.Year, "Y"}, {time.Hour, "h"}, {time.Minute, "m"}, {time.Second, "s"}} {
		if d%unit.length == 0 {
			return fmt.Sprintf("%d%s", int64(d/unit.length), unit.name)
		}
	}
	return d.String()
}

func addrField(target *string, usualPort string) field {
	return field{accepts: "HOST:PORT or :PORT", set: func(text string) (string, bool) {
		if isAddr(text) {
			*target = text
			return "", true
		}
		if _, rest, isURL := strings.Cut(text, "://"); isURL {
			text, _, _ = strings.Cut(rest[strings.LastIndexByte(rest, '@')+1:], "/")
		}
		guesses := []string{text, ":" + text}
		if net.ParseIP(text) != nil || text == "localhost" || strings.Contains(text, ".") && !strings.Contains(text, ":") {
			guesses = append(guesses, net.JoinHostPort(text, usualPort))
		}
		if i := slices.IndexFunc(guesses, isAddr); i >= 0 {
			return didYouMean(guesses[i]), false
		}
		return "a port is a number from 0 to 65535", false
	}}
}

func optionalAddrField(target *string, usualPort string) field {
	return orEmpty(target, addrField(target, usualPort))
}

func isAddr(text string) bool {
	host, port, err := net.SplitHostPort(text)
	if err != nil || strings.ContainsAny(host, " \t\r\n/@*\"'") {
		return false
	}
	_, err = strconv.ParseUint(port, 10, 16)
	return err == nil
}

func fileField(target *string) field {
	return orEmpty(target, pathField(target, "file"))
}

func pathField(target *string, kind string) field {
	return field{accepts: "the path of a " + kind, freeText: true, set: func(text string) (string, bool) {
		switch {
		case strings.TrimSpace(text) == "":
			return "", false
		case strings.HasPrefix(text, "~"), strings.HasPrefix(text, "$"):
			return "~ and $NAME are not expanded here, so write the full path", false
		case strings.ContainsFunc(text, unicode.IsControl):
			return "this one has a control character in it", false
		}
		*target = text
		return "", true
	}}
}

// maxNameBytes is what AMQP allows a queue, an exchange or a routing key.
const maxNameBytes = 255

func nameField(target *string) field {
	return field{accepts: fmt.Sprintf("a name of 1 to %d bytes", maxNameBytes), freeText: true, set: func(text string) (string, bool) {
		*target = text
		return "", text != "" && len(text) <= maxNameBytes
	}}
}

// listField takes a list of strings, or one string with commas, as a variable must give it.
func listField(target *[]string, accepts string, most int, item func(*string) field) field {
	setItems := func(texts []string) (string, bool) {
		if len(texts) > most {
			return fmt.Sprintf("list at most %d", most), false
		}
		*target = nil
		for i, text := range texts {
			var value string
			if err := item(&value).read(text); err != nil {
				return fmt.Sprintf("item %d is %s: %v", i+1, quote(text), err), false
			}
			*target = append(*target, value)
		}
		return "", true
	}
	return field{
		accepts:  accepts,
		freeText: true,
		set: func(text string) (string, bool) {
			var texts []string
			for part := range strings.SplitSeq(text, ",") {
				part = strings.TrimSpace(part)
				if part != "" {
					texts = append(texts, part)
				}
			}
			return setItems(texts)
		},
		setNested: func(value any) (string, bool) {
			items, isList := value.([]any)
			if !isList {
				return "", false
			}
			texts := make([]string, len(items))
			for i := range items {
				text, isText := items[i].(string)
				if !isText {
					return "put each item in quotes", false
				}
				texts[i] = text
			}
			return setItems(texts)
		},
	}
}

func patternField(target *string) field {
	return field{accepts: `a name or a glob, such as "sensors.*"`, freeText: true, set: func(text string) (string, bool) {
		*target = text
		return "", text != ""
	}}
}
