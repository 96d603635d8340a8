package access

import (
	"maps"
	"strings"
	"testing"
)

func withTopics(t *testing.T, store *memoryStore, p TopicPermission) *Directory {
	t.Helper()
	d := store.load(t)
	for _, err := range []error{
		p.Validate(), d.PutUser(store, User{Name: p.User}), d.PutTopicPermission(store, p),
		d.PutPermission(store, Permission{p.User, p.VHost, everything, everything, everything}),
	} {
		if err != nil {
			t.Fatal(err)
		}
	}
	return d
}

func TestNamesInTopicPatternsStayText(t *testing.T) {
	for _, c := range []struct{ pattern, user, clientID, allowed, refused string }{
		{`^{vhost}\.{username}\.{client_id}$`, "ann", "c1", "v.1.ann.c1", "vx1.ann.c1 v.1.ann.c2 v.1.bob.c1"},
		{`^{username}$`, ".*", "", ".*", "bob"},
		{`^{username}$`, "a|b(", "", "a|b(", "a b"},
		{`^{username}$`, "mätare", "", "mätare", "matare"},
		{`^{username}$`, "{client_id}", "c1", "{client_id}", "c1"},
		{`^{client_id}$`, "ann", "{username}", "{username}", "ann"},
		{`^{client_id}$`, "ann", "", "{client_id}", "ann c1"},
		{`^[{username}]$`, "a-z", "", "a - z", "b"},
		{`^x{{username}}$`, "2", "", "x{2}", "xx"},
		{`^\Q{username}.\E\d$`, `a\E.`, "", `a\E..1`, "ax.1"},
		{`^\{username}$`, "d", "", "{username}", "d 1"},
		{`^(?!{username}\.).*`, "a)b", "", "bob.x", "a)b.x"},
		{`^{other}$`, "ann", "", "{other}", "ann"},
		{"", "ann", "", "", "ann"},
	} {
		store := newStore()
		withTopics(t, store, TopicPermission{c.user, "v.1", "x", c.pattern, everything})
		g := store.load(t).ClientGuard(c.user, "v.1", c.clientID)
		for key := range strings.FieldsSeq(c.allowed) {
			if !g.AllowsTopic(Write, "x", []byte(key)) {
				t.Errorf("%+v refuses %q", c, key)
			}
		}
		for key := range strings.FieldsSeq(c.refused) {
			if g.AllowsTopic(Write, "x", []byte(key)) || !g.AllowsTopic(Read, "x", []byte(key)) || !g.AllowsTopic(Write, "y", []byte(key)) {
				t.Errorf("%+v must refuse %q, and only for writing to x", c, key)
			}
		}
	}
}

func TestADeleteThatIsCutShortNeverWidensTopics(t *testing.T) {
	for name, remove := range map[string]func(*Directory, Store) error{
		"user":  func(d *Directory, store Store) error { return d.DeleteUser(store, "ann") },
		"vhost": func(d *Directory, store Store) error { return d.DeletePermissionsIn(store, "v") },
	} {
		for working, done := 0, false; !done; working++ {
			store, changes := newStore(), 0
			d := withTopics(t, store, TopicPermission{"ann", "v", "x", "^ann", ""})
			store.fails = func() bool {
				changes++
				return changes > working
			}
			done = remove(d, store) == nil
			if store.load(t).Guard("ann", "v").AllowsTopic(Write, "x", []byte("bob")) {
				t.Errorf("deleting the %s allows another key after %d changes", name, working)
			}
			if _, left := store.entries[scope{"ann", "v"}.topicKey("x")]; done && left {
				t.Errorf("deleting the %s leaves the topic permission", name)
			}
		}
	}
}

func TestAnUnreadableTopicPermissionAllowsNoKey(t *testing.T) {
	store := newStore()
	withTopics(t, store, TopicPermission{"ann", "v", "x", everything, everything})
	store.entries[scope{"ann", "v"}.topicKey("x")] = []byte("\xffbroken")
	store.entries[topicPrefix+"\xffshort"] = nil
	d, unreadable := Load(maps.All(store.entries))
	if len(unreadable) != 2 || d.Guard("ann", "v").AllowsTopic(Write, "x", []byte("a")) {
		t.Errorf("the key is allowed, or the unreadable are %q", unreadable)
	}
}

func TestOnlyUsersWithTopicPermissionsHaveTheirKeysChecked(t *testing.T) {
	d := withTopics(t, newStore(), TopicPermission{"ann", DefaultVHost, "x", "^ann", ""})
	for user, want := range map[string]bool{"ann": true, Guest: false} {
		if g := d.Guard(user, DefaultVHost); !g.AllowsPublish([]byte("x")) || g.LimitsTopics() != want {
			t.Errorf("%s is limited: %v", user, !want)
		}
	}
}
