package testenv

import (
	"testing"
	"time"
)

// Patience bounds every wait. Only a failing test uses it up.
const Patience = time.Minute

// Must ends the test on an error.
func Must(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// Eventually polls until the condition holds.
func Eventually(t testing.TB, what string, holds func() bool) {
	t.Helper()
	const longestPause = 25 * time.Millisecond
	for deadline, pause := time.Now().Add(Patience), time.Millisecond; !holds(); pause = min(2*pause, longestPause) {
		if time.Now().After(deadline) {
			t.Fatalf("waited %v for %s", Patience, what)
		}
		time.Sleep(pause)
	}
}

// Receive returns the next value of a channel that should still be open.
func Receive[T any](t testing.TB, what string, values <-chan T) T {
	t.Helper()
	select {
	case value, open := <-values:
		if !open {
			t.Fatalf("the channel closed before %s", what)
		}
		return value
	case <-time.After(Patience):
		t.Fatalf("waited %v for %s", Patience, what)
		panic("unreachable")
	}
}
