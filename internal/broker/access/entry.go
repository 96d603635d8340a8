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
	topicPrefix      = "topic "
	tagSeparator     = ","
)

var errMisplaced = errors.New("the entry is not the one that its key names")

// Owns reports whether a key of the definitions store belongs to a Directory.
func Owns(key string) bool {
	return strings.HasPrefix(key, userPrefix) || strings.HasPrefix(key, permissionPrefix) || strings.HasPrefix(key, topicPrefix)
}

// Load builds a directory from all entries of a definitions store, skipping those
// of other kinds. It also returns the keys that it could not understand, which
// grant nothing.
func Load(entries iter.Seq2[string, []byte]) (d *Directory, unreadable []string) {
	d = &Directory{
		users:  map[string]User{Guest: {Name: Guest, Tags: []string{TagAdministrator}, Password: guestHash()}},
		grants: make(map[scope]*grant),
		held:   make(map[string]int),
		topics: make(map[scope]topicGrants),
	}
	d.setGrant(guestScope, newGrant(Permission{Guest, DefaultVHost, everything, everything, everything}))
	d.version.Store(1)
	for key, value := range entries {
		if Owns(key) && d.load(key, value) != nil {
			unreadable = append(unreadable, key)
		}
	}
	return d, unreadable
}

func (d *Directory) load(key string, entry amqp.Table) error {
	if names, ok := strings.CutPrefix(key, topicPrefix); ok {
		return d.loadTopic(names, entry)
	}
	switch key {
	case userKey(Guest):
		delete(d.users, Guest)
	case guestScope.key():
		d.setGrant(guestScope, nil)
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
		d.setGrant(s, newGrant(p))
		return nil
	}
	hash, err := newHash(text(entry, "algorithm"), text(entry, "hash"))
	if err != nil {
		return err
	}
	user := User{Name: text(entry, "name"), Tags: SplitTags(text(entry, "tags")), Password: hash, Limits: LimitsIn(entry)}
	if user.Name == "" || userKey(user.Name) != key {
		return errMisplaced
	}
	d.users[user.Name] = user
	return nil
}

// loadTopic takes the names from the key, so that a value that cannot be read allows no routing key.
func (d *Directory) loadTopic(names string, entry amqp.Table) error {
	vhost, names := cutName(names)
	user, exchange := cutName(names)
	if user == "" {
		return errMisplaced
	}
	p := TopicPermission{User: user, VHost: vhost, Exchange: exchange}
	err := entry.Validate()
	if err == nil {
		p.Write, p.Read = text(entry, "write"), text(entry, "read")
	}
	d.addTopic(p)
	return err
}

// withLength puts a name after its length, and cutName takes such a name off the start of a key.
func withLength(name string) string { return string([]byte{byte(len(name))}) + name }

func cutName(key string) (name, rest string) {
	if key == "" || len(key) <= int(key[0]) {
		return "", ""
	}
	end := 1 + int(key[0])
	return key[1:end], key[end:]
}

func userKey(name string) string { return userPrefix + name }

func (s scope) key() string {
	return permissionPrefix + withLength(s.vhost) + s.user
}

func (s scope) topicKey(exchange string) string {
	return topicPrefix + withLength(s.vhost) + withLength(s.user) + exchange
}

func encodeUser(user User) amqp.Table {
	return user.Limits.AddTo(amqp.Table(nil).
		With("name", amqp.String(user.Name)).
		With("tags", amqp.String(JoinTags(user.Tags))).
		With("algorithm", amqp.String(user.Password.algorithm)).
		With("hash", amqp.String(user.Password.data)))
}

func encodePermission(p Permission) amqp.Table {
	return amqp.Table(nil).
		With("user", amqp.String(p.User)).
		With("vhost", amqp.String(p.VHost)).
		With("configure", amqp.String(p.Configure)).
		With("write", amqp.String(p.Write)).
		With("read", amqp.String(p.Read))
}

func encodeTopicPermission(p TopicPermission) amqp.Table {
	return amqp.Table(nil).With("write", amqp.String(p.Write)).With("read", amqp.String(p.Read))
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
		tag = strings.TrimSpace(tag)
		if tag != "" {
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
