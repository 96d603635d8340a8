package access

import (
	"fmt"
	"log/slog"
	"strings"
	"testing"
)

const password = "correct horse"

// RabbitMQ 4.2.5 made the first three of password, and Python's hashlib the last.
var foreignHashes = map[string]string{
	algorithmSHA256: "5/sado0zYJx11HOSY4yrj7yAW6lj127psM93B2TiTDHcoVIC",
	algorithmSHA512: "xNAULBQk3cH28HhfEy7vqNzcWT0DrJL32rUupiTf6b/FpEu+XQf/mDF0yvDaTRFu8lD+vXQaoGZVAObB4DRS1+GMNMw=",
	algorithmMD5:    "dOMRiziEx3le8uTpOuc9NzkC2CU=",
	algorithmPBKDF2: "AAAD6AABAgMEBQYHCAkKCwwNDg/JFMxPBsxuj0bRV+Ohtap6vO67F7sERM1MSsFsoq6YZA==",
}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func foreignHash(t *testing.T, algorithm string) Hash {
	t.Helper()
	h, err := ImportHash(algorithm, foreignHashes[algorithm])
	must(t, err)
	return h
}

func TestImportedHashesVerifyAndExportUnchanged(t *testing.T) {
	for algorithm, encoded := range foreignHashes {
		h := foreignHash(t, algorithm)
		if !h.Matches(password) || h.Matches(password+" ") || h.Matches("") {
			t.Errorf("%s does not match exactly its password", algorithm)
		}
		if a, e := h.Export(); a != algorithm || e != encoded {
			t.Errorf("%s is exported as %s %s", algorithm, a, e)
		}
		if guessed, _ := ImportHash("", encoded); guessed != h || h.Portable() == (algorithm == algorithmPBKDF2) {
			t.Errorf("%s: exactly RabbitMQ's hashes are portable, and all are told by their length", algorithm)
		}
	}
}

func TestNewHashesAreSaltedAndSlow(t *testing.T) {
	first, err := HashPassword(password)
	must(t, err)
	second, err := HashPassword(password)
	must(t, err)
	again, err := ImportHash(first.Export())
	must(t, err)
	if first == second || again != first || !first.Matches(password) || first.rounds() != decoyHash().rounds() {
		t.Error("want two salts, a round trip, a match, and the decoy's cost")
	}
}

func TestBadPasswordsAndHashesAreRefused(t *testing.T) {
	errOf := func(_ Hash, err error) error { return err }
	for want, err := range map[string]error{
		"must not be empty":   errOf(HashPassword("")),
		"limit of 1024 bytes": errOf(HashPassword(strings.Repeat("x", 1025))),
		"not base64":          errOf(ImportHash(algorithmMD5, "$2a$")),
		`"bcrypt" is not`:     errOf(ImportHash("bcrypt", "AAAA")),
		"has 20 bytes":        errOf(ImportHash(algorithmSHA256, foreignHashes[algorithmMD5])),
		"asks for 0 rounds":   errOf(ImportHash(algorithmPBKDF2, "AAAAAA"+foreignHashes[algorithmPBKDF2][6:])),
		"from 1 to 1000000":   errOf(ImportHash(algorithmPBKDF2, "////"+foreignHashes[algorithmPBKDF2][4:])),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestAUserPrintsWithoutItsHash(t *testing.T) {
	user := User{Name: "u", Password: Hash{algorithmMD5, "SECRET"}}
	var out strings.Builder
	fmt.Fprintf(&out, "%v %+v %#v", user, user, &user)
	slog.New(slog.NewTextHandler(&out, nil)).Info("", "user", user)
	slog.New(slog.NewJSONHandler(&out, nil)).Info("", "user", user)
	if strings.Contains(out.String(), "SECRET") {
		t.Error(out.String())
	}
}
