package access

import (
	"context"
	"errors"
	"strconv"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

// hashTime is what a slow hash takes on the tests' simulated clock.
const hashTime = time.Second

func simulatedVerifier(hashers int) *verifier {
	return newVerifier(hashers, func(h Hash, given string) bool {
		if h.slow() {
			time.Sleep(hashTime)
		}
		return given == password && !h.IsZero() && h != decoyHash()
	})
}

func expectLogin(t *testing.T, v *verifier, from, name string, stored Hash, given string, want bool, hashes int) {
	t.Helper()
	start := time.Now()
	right, err := v.verify(t.Context(), from, name, stored, given)
	if took := time.Since(start); err != nil || right != want || took != time.Duration(hashes)*hashTime {
		t.Errorf("%s: got %v, %v after %v; want %v after %d hashes", name, right, err, took, want, hashes)
	}
}

func TestEveryKindOfRefusalTakesTheSameTime(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := simulatedVerifier(1)
		for name, stored := range map[string]Hash{
			"slow": foreignHash(t, algorithmPBKDF2), "imported": foreignHash(t, algorithmSHA256), "unknown": {}, "also unknown": {},
		} {
			expectLogin(t, v, "a", name, stored, "wrong", false, 1)
			expectLogin(t, v, "a", name, stored, "wrong", false, 0)
		}
	})
}

func TestAFleetWithOnePasswordCostsOneHash(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, stored := simulatedVerifier(1), foreignHash(t, algorithmPBKDF2)
		var fleet sync.WaitGroup
		for i := range 1000 {
			fleet.Go(func() { expectLogin(t, v, strconv.Itoa(i%100), "fleet", stored, password, true, 1) })
		}
		fleet.Wait()
		if len(v.sources) > 0 {
			t.Errorf("%d addresses are still remembered", len(v.sources))
		}
		// What was verified says nothing about another hash, or another password.
		expectLogin(t, v, "a", "fleet", decoyHash(), password, false, 1)
		expectLogin(t, v, "a", "fleet", stored, "wrong", false, 1)
	})
}

func TestAFloodOfWrongPasswordsLetsOthersIn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v, stored := simulatedVerifier(1), foreignHash(t, algorithmPBKDF2)
		expectLogin(t, v, "flood", "regular", stored, password, true, 1)
		var flood sync.WaitGroup
		for i := range 2 * maxRefused {
			flood.Go(func() { _, _ = v.verify(t.Context(), "flood", "nobody", Hash{}, strconv.Itoa(i)) })
		}
		synctest.Wait()
		expectLogin(t, v, "flood", "regular", stored, password, true, 0)
		expectLogin(t, v, "other", "newcomer", stored, password, true, 2)
		flood.Wait()
		expectLogin(t, v, "flood", "regular", stored, password, true, 0)
		if len(v.refused) != maxRefused {
			t.Errorf("%d refusals are remembered", len(v.refused))
		}
	})
}

func TestHashingIsBoundedAndTheWaitEnds(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		v := simulatedVerifier(2)
		ctx, cancel := context.WithTimeout(t.Context(), 5*hashTime/2)
		defer cancel()
		outcomes := make(chan error)
		for i := range 100 {
			go func() {
				_, err := v.verify(ctx, strconv.Itoa(i), "nobody", Hash{}, strconv.Itoa(i))
				outcomes <- err
			}()
		}
		checked := 0
		for range 100 {
			if !errors.Is(<-outcomes, context.DeadlineExceeded) {
				checked++
			}
		}
		if checked != 6 {
			t.Errorf("two hashers began %d hashes in the time of two and a half", checked)
		}
	})
}
