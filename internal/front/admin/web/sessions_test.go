package web

import (
	"errors"
	"fmt"
	"maps"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker/access"
)

// entries is a definitions store in memory.
type entries map[string][]byte

func (e entries) Put(key string, value []byte) error {
	e[key] = value
	return nil
}

func (e entries) Delete(key string) error {
	delete(e, key)
	return nil
}

func (e entries) load() *access.Directory {
	directory, _ := access.Load(maps.All(e))
	return directory
}

func addUser(t *testing.T, directory *access.Directory, store entries, name string, tags ...string) access.User {
	t.Helper()
	user := access.User{Name: name, Tags: tags}
	if err := directory.PutUser(store, user); err != nil {
		t.Fatal(err)
	}
	return user
}

func TestSessionsAreBoundedAtTheCostOfWhoeverHasMost(t *testing.T) {
	var s sessions
	store := entries{}
	directory := store.load()
	modest := s.begin(directory, addUser(t, directory, store, "modest"))
	for n := range 2 * maxSessions / maxSessionsOfUser {
		user := addUser(t, directory, store, fmt.Sprint("greedy", n))
		first := s.begin(directory, user)
		var last string
		for range maxSessionsOfUser {
			last = s.begin(directory, user)
		}
		_, firstErr := s.use(directory, first)
		if _, err := s.use(directory, last); err != nil || firstErr == nil || len(s.all) > maxSessions {
			t.Fatalf("user %d: its first session gives %v and its last %v, of %d in all", n, firstErr, err, len(s.all))
		}
	}
	if _, err := s.use(directory, modest); err != nil || len(s.all) != maxSessions {
		t.Errorf("the oldest session gives %v, of %d in all", err, len(s.all))
	}
}

func TestASessionEndsOnlyWhenItIsUnused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		var s sessions
		store := entries{}
		directory := store.load()
		user := addUser(t, directory, store, "ann")
		used, unused := s.begin(directory, user), s.begin(directory, user)
		for range 3 {
			time.Sleep(sessionIdleLimit - time.Second)
			if _, err := s.use(directory, used); err != nil {
				t.Fatal(err)
			}
		}
		if _, err := s.use(directory, unused); !errors.Is(err, errNoSession) {
			t.Errorf("the unused session gives %v", err)
		}
	})
}

// A follower loads its directory anew at each change.
func TestASessionFollowsItsUserFromOneDirectoryToTheNext(t *testing.T) {
	var s sessions
	store := entries{}
	leader := store.load()
	user := addUser(t, leader, store, "ann", "administrator")
	token := s.begin(store.load(), user)
	addUser(t, leader, store, "bob")
	if _, err := s.use(store.load(), token); err != nil {
		t.Fatal(err)
	}
	addUser(t, leader, store, "ann", "monitoring")
	if _, err := s.use(store.load(), token); !errors.Is(err, errUserChanged) {
		t.Errorf("after a change of role, the session gives %v", err)
	}
}
