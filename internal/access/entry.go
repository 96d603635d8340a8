package access

import (
	"errors"
	"iter"
	"strings"

	"runnel/amqp"
)

const (
	userPrefix       = "user "
	permissionPrefix = "permission "
	tagSeparator     = ","
)

var errMisplaced = errors.New("the entry is not the one that its key names")

// Owns reports whether a key of the definitions store belongs to a Directory.
func Owns(key string) bool {
	return strings.HasPrefix(key, userPrefix) || strings.HasPrefix(key, permissionPrefix)
}

// Load builds a directory from all entries of a definitions store, skipping those
// of other kinds. It also returns the keys that it could not understand, which
// grant nothing.
func Load(entries iter.Seq2[string, []byte]) (d *Directory, unreadable []string) {
	d = &Directory{
		users:  map[string]User{Guest: {Name: Guest, Tags: []string{TagAdministrator}, Password: guestHash()}},
		grants: map[scope]*grant{guestScope: newGrant(Permission{Guest, DefaultVHost, everything, everything, everything})},
	}
	d.version.Store(1)
	for key, value := range entries {
		if Owns(key) && d.load(key, value) != nil {
			unreadable = append(unreadable, key)
		}
	}
	return d, unreadable
}

func (d *Directory) load(key string, entry amqp.Table) error {
	switch key {
	case userKey(Guest):
		delete(d.users, Guest)
	case guestScope.key():
		delete(d.grants, guestScope)
	}
	if err := entry.Validate(); err != nil || IsErased(entry) {
		return err
	}
	if strings.HasPrefix(key, permissionPrefix) {
		p := Permission{text(entry, "user"), text(entry, "vhost"), text(entry, "configure"), text(entry, "write"), text(entry, "read")}
		s := scope{p.User, p.VHost}
		if s.key() != key {
			return errMisplaced
		}
		d.grants[s] = newGrant(p)
		return nil
	}
	hash, err := newHash(text(entry, "algorithm"), text(entry, "hash"))
	if err != nil {
		return err
	}
	user := User{Name: text(entry, "name"), Tags: SplitTags(text(entry, "tags")), Password: hash}
	if user.Name == "" || userKey(user.Name) != key {
		return errMisplaced
	}
	d.users[user.Name] = user
	return nil
}

func userKey(name string) string { return userPrefix + name }

func (s scope) key() string {
	return permissionPrefix + string([]byte{byte(len(s.vhost))}) + s.vhost + s.user
}

func encodeUser(user User) amqp.Table {
	return amqp.Table(nil).
		With("name", amqp.String(user.Name)).
		With("tags", amqp.String(JoinTags(user.Tags))).
		With("algorithm", amqp.String(user.Password.algorithm)).
		With("hash", amqp.String(user.Password.data))
}

func encodePermission(p Permission) amqp.Table {
	return amqp.Table(nil).
		With("user", amqp.String(p.User)).
		With("vhost", amqp.String(p.VHost)).
		With("configure", amqp.String(p.Configure)).
		With("write", amqp.String(p.Write)).
		With("read", amqp.String(p.Read))
}

func text(entry amqp.Table, name string) string {
	value, _ := entry.Lookup(name)
	bytes, _ := value.Bytes()
	return string(bytes)
}

// JoinTags writes tags as one text.
func JoinTags(tags []string) string { return strings.Join(tags, tagSeparator) }

// SplitTags reads tags that are separated by commas.
func SplitTags(joined string) []string {
	var tags []string
	for tag := range strings.SplitSeq(joined, tagSeparator) {
		if tag = strings.TrimSpace(tag); tag != "" {
			tags = append(tags, tag)
		}
	}
	return tags
}

// Erase deletes a definition. One that exists by default is marked instead.
func Erase(store Store, key string, existsByDefault bool) error {
	if existsByDefault {
		return store.Put(key, amqp.Table(nil).With("deleted", amqp.Bool(true)))
	}
	return store.Delete(key)
}

// IsErased reports whether an entry is the mark that Erase leaves.
func IsErased(entry amqp.Table) bool {
	_, marked := entry.Lookup("deleted")
	return marked
}
