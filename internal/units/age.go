// Package units reads and writes ages and sizes as people spell them.
//
// Its errors say what is accepted and leave out the text that was refused, so
// that the caller can name the setting or argument and quote as much as fits.
package units

import (
	"errors"
	"math"
	"strconv"
	"strings"
	"time"
)

// The calendar units of an age. They are fixed, as in RabbitMQ.
const (
	Day   = 24 * time.Hour
	Month = 30 * Day
	Year  = 365 * Day
)

var (
	errAgeSyntax = errors.New(`want a whole number above 0 and a unit (Y, M, D, h, m or s), such as "7D"`)
	errAgeRange  = errors.New(`want an age of at most "292Y"`)
)

var ageUnits = map[byte]time.Duration{
	'Y': Year, 'M': Month, 'D': Day, 'h': time.Hour, 'm': time.Minute, 's': time.Second,
}

// ParseAge reads an age as x-max-age spells it: <n>Y|M|D|h|m|s, with n above 0.
// Case matters, since M is months and m is minutes.
func ParseAge(text string) (time.Duration, error) {
	if text == "" {
		return 0, errAgeSyntax
	}
	digits := text[:len(text)-1]
	unit, ok := ageUnits[text[len(text)-1]]
	if !ok || !allDigits(digits) {
		return 0, errAgeSyntax
	}
	n, err := strconv.ParseInt(digits, 10, 64)
	if err != nil || n > math.MaxInt64/int64(unit) {
		return 0, errAgeRange
	}
	if n == 0 {
		return 0, errAgeSyntax
	}
	return time.Duration(n) * unit, nil
}

// FormatAge writes what ParseAge reads. It leaves out months, since few would guess that "1M" is 30 days.
func FormatAge(age time.Duration) string {
	for _, letter := range []byte("YDhm") {
		if unit := ageUnits[letter]; age%unit == 0 {
			return strconv.FormatInt(int64(age/unit), 10) + string(letter)
		}
	}
	return strconv.FormatInt(int64(age/time.Second), 10) + "s"
}

func allDigits(text string) bool { return text != "" && strings.Trim(text, "0123456789") == "" }
