package units

import (
	"errors"
	"math"
	"strconv"
	"testing"
	"time"
)

func TestParseAge(t *testing.T) {
	for text, want := range map[string]time.Duration{
		"1s":          time.Second,
		"90m":         90 * time.Minute,
		"007h":        7 * time.Hour,
		"7D":          168 * time.Hour,
		"1M":          720 * time.Hour,
		"1Y":          8760 * time.Hour,
		"292Y":        292 * 8760 * time.Hour,
		"9223372036s": 9223372036 * time.Second,
	} {
		if got, err := ParseAge(text); got != want || err != nil {
			t.Errorf("ParseAge(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseAgeRefuses(t *testing.T) {
	for want, texts := range map[error][]string{
		errAgeSyntax: {"", "s", "7", "0s", "00D", "-1h", "+1h", "1.5h", "7d", "1H", "7 D", " 7D", "1h30m", "5ms", "1_0s", "٣s"},
		errAgeRange:  {"293Y", "9223372037s", "99999999999999999999999D"},
	} {
		for _, text := range texts {
			if got, err := ParseAge(text); !errors.Is(err, want) {
				t.Errorf("ParseAge(%q) = %v, %v; want the error %q", text, got, err, want)
			}
		}
	}
}

func TestParseBytes(t *testing.T) {
	for text, want := range map[string]int64{
		"0":                           0,
		"010":                         10,
		"4096":                        4096,
		"12 B":                        12,
		"8MiB":                        8 << 20,
		"8mib":                        8 << 20,
		" 500 MB ":                    500_000_000,
		"500\u00a0MB":                 500_000_000,
		"2kB":                         2000,
		"3TiB":                        3 << 40,
		"1.5GiB":                      3 << 29,
		"4.35 GB":                     4_350_000_000,
		"0.1KiB":                      102,
		"0.9999999999999999999999 kB": 999,
		"9223372036854775807":         math.MaxInt64,
	} {
		if got, err := ParseBytes(text); got != want || err != nil {
			t.Errorf("ParseBytes(%q) = %v, %v; want %v", text, got, err, want)
		}
	}
}

func TestParseBytesRefuses(t *testing.T) {
	for want, texts := range map[error][]string{
		errBytesSyntax:   {"", "MiB", "-1", "+1", "8M", "8 megs", "1,5GB", "1,024", "1.GB", ".5GB", "1.2.3GB", "1e3", "8 Mi B"},
		errBytesFraction: {"4.096", "1.5B"},
		errBytesRange:    {"9223372036854775808", "8388608TiB", "9223372.1TB"},
	} {
		for _, text := range texts {
			if got, err := ParseBytes(text); !errors.Is(err, want) {
				t.Errorf("ParseBytes(%q) = %v, %v; want the error %q", text, got, err, want)
			}
		}
	}
}

func TestFormatBytes(t *testing.T) {
	for n, want := range map[int64]string{
		0:             "0 B",
		1023:          "1023 B",
		1024:          "1 KiB",
		1536:          "1.5 KiB",
		MiB - 1:       "1 MiB",
		8 * MiB:       "8 MiB",
		-3 * GiB:      "-3 GiB",
		5000 * TiB:    "5000 TiB",
		math.MinInt64: "-8388608 TiB",
	} {
		if got := FormatBytes(n); got != want {
			t.Errorf("FormatBytes(%d) = %q, want %q", n, got, want)
		}
	}
}

func FuzzParse(f *testing.F) {
	for _, seed := range []string{"7D", "292Y", "1.5 GiB", "9223372036854775807"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		if age, err := ParseAge(text); err == nil && (age <= 0 || age%time.Second != 0) {
			t.Errorf("ParseAge(%q) = %v", text, age)
		}
		if n, err := ParseBytes(text); err == nil {
			if again, err := ParseBytes(strconv.FormatInt(n, 10)); again != n || err != nil {
				t.Errorf("ParseBytes(%q) = %d, which reads back as %d, %v", text, n, again, err)
			}
		}
	})
}
