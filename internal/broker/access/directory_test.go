package access

import (
	"crypto/tls"
	"crypto/x509"
	"crypto/x509/pkix"
	"errors"
	"fmt"
	"maps"
	"math/rand/v2"
	"net/netip"
	"reflect"
	"strings"
	"testing"
)

var loopback, lan = netip.MustParseAddr("127.0.0.1"), netip.MustParseAddr("192.0.2.1")

// memoryStore fails a change whenever fails says so.
type memoryStore struct {
	entries map[string][]byte
	fails   func() bool
}

var errStore = errors.New("the disk is full")

func newStore() *memoryStore {
	return &memoryStore{map[string][]byte{"queue q": []byte("not ours")}, func() bool { return false }}
}

func (s *memoryStore) Put(key string, value []byte) error {
	if s.fails() {
		return errStore
	}
	s.entries[key] = value
	return nil
}

func (s *memoryStore) Delete(key string) error {
	if s.fails() {
		return errStore
	}
	delete(s.entries, key)
	return nil
}

func (s *memoryStore) load(t *testing.T) *Directory {
	t.Helper()
	d, unreadable := Load(maps.All(s.entries))
	if len(unreadable) > 0 {
		t.Fatalf("cannot read %q", unreadable)
	}
	return d
}

func TestTheEntriesAlwaysRebuildTheDirectory(t *testing.T) {
	for seed := range uint64(100) {
		rng := rand.New(rand.NewPCG(seed, 0))
		pick := func(choices ...string) string { return choices[rng.IntN(len(choices))] }
		store := newStore()
		store.fails = func() bool { return rng.IntN(5) == 0 }
		d := store.load(t)
		for step := range 40 {
			// Without its length, the vhost "/a" and the user "b" would be "/" and "ab".
			user, vhost := pick(Guest, "b", "ab"), pick("/", "/a")
			_, exists := d.User(user)
			switch rng.IntN(6) {
			case 0:
				_ = d.PutUser(store, User{user, SplitTags(pick("", "monitoring, x")), foreignHash(t, pick(algorithmMD5, algorithmPBKDF2)), nil})
				if _, inherited := d.Permission(user, vhost); inherited && !exists {
					t.Fatalf("seed %d: the new user %s has a permission", seed, user)
				}
			case 1:
				_ = d.DeleteUser(store, user)
			case 2:
				_ = d.DeletePermission(store, user, vhost)
			case 3:
				_ = d.DeletePermissionsIn(store, vhost)
			default:
				_ = d.PutPermission(store, Permission{user, vhost, pick("", "a"), "b", pick("c", everything)})
			}
			if again := store.load(t); again.Bytes() != d.Bytes() || !reflect.DeepEqual(again.Users(), d.Users()) || !reflect.DeepEqual(again.Permissions(), d.Permissions()) {
				t.Fatalf("seed %d, step %d: stored %v %v, in memory %v %v", seed, step, again.Users(), again.Permissions(), d.Users(), d.Permissions())
			}
		}
	}
}

func FuzzAnyEntryKeepsGuestOffTheLAN(f *testing.F) {
	f.Add(userKey(Guest), []byte(encodeUser(User{Name: Guest, Password: guestHash()})))
	f.Add(userKey(Guest), []byte("\x04name"))
	f.Add(userKey("other"), []byte(encodeUser(User{Name: Guest, Password: Hash{algorithmPBKDF2, "short"}})))
	f.Add(guestScope.key(), []byte(encodePermission(Permission{Guest, "/", "(", "^(?!", ""})))
	f.Fuzz(func(t *testing.T, key string, value []byte) {
		d, unreadable := Load(maps.All(map[string][]byte{key: value}))
		if _, err := d.Login(t.Context(), Guest, Guest, lan); !errors.Is(err, ErrRemoteGuest) {
			t.Errorf("guest from the LAN: %v", err)
		}
		if _, exists := d.User(Guest); exists && key == userKey(Guest) && len(unreadable) > 0 {
			t.Error("an unreadable guest has become the default one")
		}
		if d.Guard(Guest, "/").Allows(Read, "q") && key == guestScope.key() && len(unreadable) > 0 {
			t.Error("an unreadable permission has become the default one")
		}
	})
}

func TestLoginByCertificate(t *testing.T) {
	store := newStore()
	d := store.load(t)
	for _, name := range []string{"pump", "CN=pump,O=North", "CN=boss"} {
		must(t, d.PutUser(store, User{Name: name}))
	}
	for _, c := range []struct {
		subject pkix.Name
		from    netip.Addr
		want    string
	}{
		{pkix.Name{CommonName: "pump", Organization: []string{"South"}}, lan, "pump"},
		{pkix.Name{CommonName: "pump", Organization: []string{"North"}}, lan, "CN=pump,O=North"},
		{pkix.Name{CommonName: "CN=boss"}, lan, ""},
		{pkix.Name{}, lan, ""},
		{pkix.Name{CommonName: Guest}, lan, ""},
		{pkix.Name{CommonName: Guest}, loopback, Guest},
	} {
		chain := []*x509.Certificate{{Subject: c.subject}}
		if user, err := d.LoginByCertificate(&tls.ConnectionState{VerifiedChains: [][]*x509.Certificate{chain}}, c.from); user.Name != c.want || (err == nil) != (c.want != "") {
			t.Errorf("%v: got %q, %v; want %q", c.subject, user.Name, err, c.want)
		}
		if _, err := d.LoginByCertificate(&tls.ConnectionState{PeerCertificates: chain}, c.from); err == nil {
			t.Errorf("%v got in unverified", c.subject)
		}
	}
	if _, err := d.Login(t.Context(), "pump", "", lan); err == nil {
		t.Error("a user without a password got in with an empty one")
	}
}

func TestInvalidUsersAndPatternsAreExplained(t *testing.T) {
	for want, err := range map[string]error{
		"must not be empty":        User{}.Validate(),
		"256 bytes":                User{Name: strings.Repeat("n", 256)}.Validate(),
		`unlike "a\nb"`:            User{Name: "a\nb"}.Validate(),
		`unlike "\xff"`:            User{Name: "\xff"}.Validate(),
		"comma":                    User{Name: "u", Tags: []string{"a,b"}}.Validate(),
		"33 tags":                  User{Name: "u", Tags: make([]string, 33)}.Validate(),
		`write pattern "*" is not`: Permission{Write: "*"}.Validate(),
		"read pattern takes 4097":  Permission{Read: strings.Repeat("a", 4097)}.Validate(),
		"the only look-around":     Permission{Read: "a(?!b)"}.Validate(),
		`"^(?!a)b|c" is not valid`: Permission{Read: "^(?!a)b|c"}.Validate(),
		`"^(?!a)?b" is not valid`:  Permission{Read: "^(?!a)?b"}.Validate(),
	} {
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}

func TestALeadingLookAheadExcludes(t *testing.T) {
	for text, names := range map[string]struct{ allowed, refused string }{
		`^(?!amq\.).*`:          {"q xamq.", "amq.topic"},
		`^(?!(a|b)\)|[)])(c|a)`: {"a c)", "a) ) b d"},
	} {
		p, err := compile(text)
		must(t, err)
		for want, list := range map[bool]string{true: names.allowed, false: names.refused} {
			for name := range strings.FieldsSeq(list) {
				if p.allows(name) != want {
					t.Errorf("%s allows %s: got %v", text, name, !want)
				}
			}
		}
	}
}

func publishGuard(tb testing.TB) *Guard {
	store := newStore()
	d, _ := Load(maps.All(store.entries))
	if err := d.PutPermission(store, Permission{User: Guest, VHost: "/", Write: `^(sensors|amq\.default)$`}); err != nil {
		tb.Fatal(err)
	}
	return d.Guard(Guest, "/")
}

func TestCheckingAPublishAllocatesNothing(t *testing.T) {
	guard, exchange := publishGuard(t), []byte("sensors")
	if allocations := testing.AllocsPerRun(100, func() {
		if !guard.AllowsPublish(exchange) || !guard.AllowsPublish(nil) {
			t.Fatal("refused")
		}
	}); allocations > 0 {
		t.Errorf("%v allocations", allocations)
	}
}

func BenchmarkAllowsPublish(b *testing.B) {
	guard, exchange := publishGuard(b), []byte("sensors")
	for b.Loop() {
		guard.AllowsPublish(exchange)
	}
}

func BenchmarkSlowHash(b *testing.B) {
	for b.Loop() {
		decoyHash().Matches(password)
	}
}

func BenchmarkAddAUser(b *testing.B) {
	for _, count := range []int{1000, 10_000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			store := newStore()
			d, _ := Load(maps.All(store.entries))
			for i := range count {
				_ = d.PutPermission(store, Permission{User: fmt.Sprint(i), VHost: "/"}) // this store never fails
			}
			for b.Loop() {
				delete(d.users, "new")
				_ = d.PutUser(store, User{Name: "new"})
			}
		})
	}
}
