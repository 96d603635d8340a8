package access

import (
	"context"
	"crypto/hmac"
	"crypto/rand"
	"crypto/sha256"
	"encoding/binary"
	"runtime"
	"sync"
)

const (
	// Refusals are remembered apart, so that no number of them evicts a good login.
	maxAccepted, maxRefused = 65536, 1024
	maxHashers              = 4
)

// processVerifier is shared by all directories, as the processors are.
var processVerifier = sync.OnceValue(func() *verifier {
	return newVerifier(min(max(runtime.GOMAXPROCS(0)/2, 1), maxHashers), Hash.Matches)
})

// attempt stands for a name, a stored hash and a password, and reveals none of them.
type attempt [sha256.Size]byte

// verifier checks passwords, few at a time and each only once.
type verifier struct {
	key     [32]byte
	matches func(Hash, string) bool
	// hashers holds a token for each slow hash under way.
	hashers chan struct{}

	mu                sync.Mutex
	accepted, refused map[attempt]struct{}
	sources           map[string]*source
}

// source is an address with logins waiting. Only one of them at a time queues for
// a hasher, so a flood from one machine delays another's login by one hash.
type source struct {
	turn    chan struct{}
	waiting int
}

func newVerifier(hashers int, matches func(Hash, string) bool) *verifier {
	v := &verifier{
		matches: matches, hashers: make(chan struct{}, hashers),
		accepted: map[attempt]struct{}{}, refused: map[attempt]struct{}{}, sources: map[string]*source{},
	}
	rand.Read(v.key[:])
	return v
}

// verify reports whether the password is right, or fails if ctx ends first. The
// first refusal of an attempt costs one slow hash, whatever is stored for the name.
func (v *verifier) verify(ctx context.Context, from, name string, stored Hash, password string) (bool, error) {
	if !stored.slow() && v.matches(stored, password) {
		return true, nil
	}
	a := v.attempt(name, stored.data, password)
	if right, known := v.recall(a); known {
		return right, nil
	}
	s := v.join(from)
	defer v.leave(from, s)
	for _, tokens := range [...]chan struct{}{s.turn, v.hashers} {
		select {
		case tokens <- struct{}{}:
			defer func() { <-tokens }()
		case <-ctx.Done():
			return false, ctx.Err()
		}
		if right, known := v.recall(a); known {
			return right, nil
		}
	}
	if !stored.slow() {
		stored = decoyHash()
	}
	right := v.matches(stored, password)
	v.remember(a, right)
	return right, nil
}

func (v *verifier) attempt(parts ...string) attempt {
	mac := hmac.New(sha256.New, v.key[:])
	for _, part := range parts {
		mac.Write(append(binary.AppendUvarint(nil, uint64(len(part))), part...))
	}
	return attempt(mac.Sum(nil))
}

func (v *verifier) recall(a attempt) (right, known bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	_, right = v.accepted[a]
	_, wrong := v.refused[a]
	return right, right || wrong
}

func (v *verifier) remember(a attempt, right bool) {
	v.mu.Lock()
	defer v.mu.Unlock()
	set, limit := v.refused, maxRefused
	if right {
		set, limit = v.accepted, maxAccepted
	}
	for other := range set {
		if len(set) < limit {
			break
		}
		delete(set, other)
	}
	set[a] = struct{}{}
}

func (v *verifier) join(from string) *source {
	v.mu.Lock()
	defer v.mu.Unlock()
	s := v.sources[from]
	if s == nil {
		s = &source{turn: make(chan struct{}, 1)}
		v.sources[from] = s
	}
	s.waiting++
	return s
}

func (v *verifier) leave(from string, s *source) {
	v.mu.Lock()
	defer v.mu.Unlock()
	s.waiting--
	if s.waiting == 0 {
		delete(v.sources, from)
	}
}
