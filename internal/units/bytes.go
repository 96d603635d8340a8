package units

import (
	"errors"
	"math"
	"math/big"
	"strconv"
	"strings"
)

// Binary sizes, in bytes.
const (
	KiB = 1 << 10
	MiB = 1 << 20
	GiB = 1 << 30
	TiB = 1 << 40
)

var (
	errBytesSyntax   = errors.New(`want a number and a unit (B, kB, MB, GB, TB, KiB, MiB, GiB or TiB), such as "8MiB"`)
	errBytesFraction = errors.New(`want a whole number of bytes, or a unit, as in "1.5GiB"`)
	errBytesRange    = errors.New("want a size below 8 EiB")
)

// A bare K, M or G is left out because programs disagree on what it means.
var byteUnits = map[string]int64{
	"": 1, "b": 1,
	"kb": 1e3, "mb": 1e6, "gb": 1e9, "tb": 1e12,
	"kib": KiB, "mib": MiB, "gib": GiB, "tib": TiB,
}

// ParseBytes reads a size such as "4096", "8MiB", "500 MB" or "1.5 GiB". Units
// may be in any case. A fraction is rounded down to a whole byte.
func ParseBytes(text string) (int64, error) {
	text = strings.TrimSpace(text)
	suffix := strings.TrimLeft(text, "0123456789.")
	number := strings.TrimSuffix(text, suffix)
	whole, fraction, hasPoint := strings.Cut(number, ".")
	unit, ok := byteUnits[strings.ToLower(strings.TrimSpace(suffix))]
	if !ok || !allDigits(whole) || hasPoint && !allDigits(fraction) {
		return 0, errBytesSyntax
	}
	if hasPoint && unit == 1 {
		return 0, errBytesFraction // "4.096" may well mean 4096
	}
	// Exact, because in floating point 4.35 GB would come out a byte short.
	size, ok := new(big.Rat).SetString(number)
	if !ok {
		return 0, errBytesSyntax
	}
	size.Mul(size, big.NewRat(unit, 1))
	total := new(big.Int).Quo(size.Num(), size.Denom())
	if !total.IsInt64() {
		return 0, errBytesRange
	}
	return total.Int64(), nil
}

// FormatBytes writes a size for people, to one decimal: "512 B", "8 MiB", "1.5 GiB".
func FormatBytes(n int64) string {
	if -KiB < n && n < KiB {
		return strconv.FormatInt(n, 10) + " B"
	}
	size, name := float64(n), ""
	for _, name = range []string{"KiB", "MiB", "GiB", "TiB"} {
		size /= 1024
		if math.Abs(size) < 1023.95 { // from there it would round to 1024
			break
		}
	}
	return strings.TrimSuffix(strconv.FormatFloat(size, 'f', 1, 64), ".0") + " " + name
}
