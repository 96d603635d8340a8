package access

import (
	"crypto/md5"
	"crypto/pbkdf2"
	"crypto/rand"
	"crypto/sha256"
	"crypto/sha512"
	"crypto/subtle"
	"encoding/base64"
	"encoding/binary"
	"fmt"
	"hash"
	"io"
	"slices"
	"strings"
)

const (
	// algorithmPBKDF2 is PBKDF2-HMAC-SHA-256: | rounds, 4 bytes | salt, 16 | key, 32 |.
	algorithmPBKDF2 = "runnel_password_hashing_pbkdf2_sha256"
	// RabbitMQ's are one digest of salt and password: | salt, 4 bytes | digest |.
	algorithmSHA256 = "rabbit_password_hashing_sha256"
	algorithmSHA512 = "rabbit_password_hashing_sha512"
	algorithmMD5    = "rabbit_password_hashing_md5"

	// rounds is low for a server's, since a small ARM core must check a whole
	// fleet's passwords after a power cut. Each hash records its own.
	rounds    = 50_000
	maxRounds = 1_000_000

	roundsBytes, saltBytes = 4, 16
	rabbitSaltBytes        = 4

	maxPasswordBytes = 1024
)

var lavinAlgorithms = map[string]string{"sha256": algorithmSHA256, "sha512": algorithmSHA512, "md5": algorithmMD5}

// Hash is a salted hash of a password. The zero Hash matches no password.
// Hashes can be compared with ==, and print as a placeholder.
type Hash struct {
	algorithm, data string
}

// HashPassword returns a slow hash with a new salt.
func HashPassword(password string) (Hash, error) {
	if password == "" {
		return Hash{}, refusal("the password must not be empty")
	}
	if len(password) > maxPasswordBytes {
		return Hash{}, refusal("the password is longer than the limit of %d bytes", maxPasswordBytes)
	}
	salt := make([]byte, saltBytes)
	rand.Read(salt)
	key, err := pbkdf2.Key(sha256.New, password, salt, rounds, sha256.Size)
	if err != nil {
		return Hash{}, fmt.Errorf("cannot hash the password: %w", err)
	}
	return Hash{algorithmPBKDF2, string(binary.BigEndian.AppendUint32(nil, rounds)) + string(salt) + string(key)}, nil
}

// ImportHash reads the fields hashing_algorithm and password_hash of RabbitMQ's
// JSON. An empty hash is no password, and no algorithm is told by the hash's length.
func ImportHash(algorithm, encoded string) (Hash, error) {
	// LavinMQ also has short names, and used to mark a hash as crypt(3) does.
	if name, short := lavinAlgorithms[strings.ToLower(algorithm)]; short {
		algorithm = name
	}
	if len(encoded) > 3 && slices.Contains([]string{"$1$", "$5$", "$6$"}, encoded[:3]) {
		encoded = encoded[3:]
	}
	data, err := base64.StdEncoding.DecodeString(encoded)
	if err != nil {
		return Hash{}, refusal("password_hash is not base64")
	}
	if algorithm == "" {
		switch len(data) - rabbitSaltBytes {
		case md5.Size:
			algorithm = algorithmMD5
		case roundsBytes + saltBytes + sha256.Size - rabbitSaltBytes:
			algorithm = algorithmPBKDF2
		case sha512.Size:
			algorithm = algorithmSHA512
		default:
			algorithm = algorithmSHA256
		}
	}
	return newHash(algorithm, string(data))
}

func newHash(algorithm, data string) (Hash, error) {
	if data == "" {
		return Hash{}, nil
	}
	h, size := Hash{algorithm, data}, roundsBytes+saltBytes+sha256.Size
	if digest := h.rabbitDigest(); digest != nil {
		size = rabbitSaltBytes + digest.Size()
	} else if !h.slow() {
		return Hash{}, refusal("hashing_algorithm %.64q is not supported; use %s, _sha512, _md5 or %s", algorithm, algorithmSHA256, algorithmPBKDF2)
	}
	if len(data) != size {
		return Hash{}, refusal("password_hash has %d bytes; one made by %s has %d", len(data), algorithm, size)
	}
	if h.slow() && (h.rounds() < 1 || h.rounds() > maxRounds) {
		return Hash{}, refusal("password_hash asks for %d rounds; it must be from 1 to %d", h.rounds(), maxRounds)
	}
	return h, nil
}

// Export returns the fields that ImportHash reads.
func (h Hash) Export() (algorithm, encoded string) {
	if h.IsZero() {
		return algorithmSHA256, ""
	}
	return h.algorithm, base64.StdEncoding.EncodeToString([]byte(h.data))
}

// IsZero reports whether there is no password.
func (h Hash) IsZero() bool { return h.data == "" }

// Portable reports whether RabbitMQ can check the exported hash.
func (h Hash) Portable() bool { return !h.slow() }

// Format keeps a hash out of logs and errors, whatever the verb.
func (Hash) Format(f fmt.State, _ rune) { _, _ = io.WriteString(f, "(hash)") }

// Matches checks a password at the hash's full cost. A login uses
// [Directory.Login] instead, which bounds that cost.
func (h Hash) Matches(password string) bool {
	if h.IsZero() || password == "" {
		return false
	}
	if digest := h.rabbitDigest(); digest != nil {
		digest.Write([]byte(h.data[:rabbitSaltBytes] + password))
		return subtle.ConstantTimeCompare(digest.Sum(nil), []byte(h.data[rabbitSaltBytes:])) == 1
	}
	salt, want := []byte(h.data[roundsBytes:][:saltBytes]), []byte(h.data[roundsBytes+saltBytes:])
	key, err := pbkdf2.Key(sha256.New, password, salt, int(h.rounds()), len(want))
	return err == nil && subtle.ConstantTimeCompare(key, want) == 1
}

func (h Hash) slow() bool { return h.algorithm == algorithmPBKDF2 }

func (h Hash) rounds() uint32 { return binary.BigEndian.Uint32([]byte(h.data[:roundsBytes])) }

// rabbitDigest returns nil if the algorithm is not one of RabbitMQ's.
func (h Hash) rabbitDigest() hash.Hash {
	switch h.algorithm {
	case algorithmSHA256:
		return sha256.New()
	case algorithmSHA512:
		return sha512.New()
	case algorithmMD5:
		return md5.New()
	}
	return nil
}

// guestHash is fast, since the password is no secret.
func guestHash() Hash {
	const salt = "\x00\x00\x00\x00"
	digest := sha256.Sum256([]byte(salt + Guest))
	return Hash{algorithmSHA256, salt + string(digest[:])}
}

// decoyHash costs as much to check as a real one, and no password is known for it.
func decoyHash() Hash {
	return Hash{algorithmPBKDF2, string(binary.BigEndian.AppendUint32(nil, rounds)) + string(make([]byte, saltBytes+sha256.Size))}
}
