package access

import (
	"cmp"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/order"
)

// Directory holds the users and their permissions. It is safe for concurrent
// use, but its changes must be made one at a time.
type Directory struct {
	// version rises from 1 with each change of a permission or a topic permission.
	version atomic.Uint64
	bytes   atomic.Int64

	mu     sync.RWMutex
	users  map[string]User
	grants map[scope]*grant
	topics map[scope]topicGrants
	// held counts the entries of grants and of topics for each user that has any.
	held map[string]int
	// revisions has the users whose logins have changed since the load, each with the count of changes then.
	revisions map[string]uint64
	changes   uint64
}

// scope is what a permission is for.
type scope struct {
	user, vhost string
}

var guestScope = scope{Guest, DefaultVHost}

// Store makes changes durable.
type Store interface {
	Put(key string, value []byte) error
	Delete(key string) error
}

// User returns a user by name.
func (d *Directory) User(name string) (User, bool) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	user, ok := d.users[name]
	return user, ok
}

// Revision changes with a user's password and tags, and when it is deleted and added again.
func (d *Directory) Revision(name string) uint64 {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return d.revisions[name]
}

// Users returns all users, by name.
func (d *Directory) Users() []User {
	d.mu.RLock()
	defer d.mu.RUnlock()
	users := slices.Collect(maps.Values(d.users))
	order.Sort(users, func(a, b User) int { return cmp.Compare(a.Name, b.Name) })
	return users
}

// UserCount returns how many users there are.
func (d *Directory) UserCount() int {
	d.mu.RLock()
	defer d.mu.RUnlock()
	return len(d.users)
}

// Permission returns a user's permission in a virtual host.
func (d *Directory) Permission(user, vhost string) (Permission, bool) {
	if granted, _ := d.grantsOf(scope{user, vhost}); granted != nil {
		return granted.Permission, true
	}
	return Permission{}, false
}

// Permissions returns all permissions, by virtual host and then by user.
func (d *Directory) Permissions() []Permission {
	d.mu.RLock()
	defer d.mu.RUnlock()
	var all []Permission
	for s, granted := range d.grants {
		if _, ok := d.users[s.user]; ok {
			all = append(all, granted.Permission)
		}
	}
	order.Sort(all, func(a, b Permission) int { return cmp.Or(cmp.Compare(a.VHost, b.VHost), cmp.Compare(a.User, b.User)) })
	return all
}

// grantsOf returns nil too for permissions whose user was lost to damage.
func (d *Directory) grantsOf(s scope) (*grant, topicGrants) {
	d.mu.RLock()
	defer d.mu.RUnlock()
	if _, ok := d.users[s.user]; !ok {
		return nil, nil
	}
	return d.grants[s], d.topics[s]
}

// PutUser adds or replaces a valid user. It writes nothing if nothing changes.
func (d *Directory) PutUser(store Store, user User) error {
	current, exists := d.User(user.Name)
	if exists && current.Equal(user) {
		return nil
	}
	if !exists && d.held[user.Name] > 0 {
		// A new user inherits nothing from a namesake that was lost to damage.
		if err := d.revoke(store, func(s scope) bool { return s.user == user.Name }); err != nil {
			return err
		}
	}
	if err := store.Put(userKey(user.Name), encodeUser(user)); err != nil {
		return err
	}
	user.Tags = slices.Clone(user.Tags)
	d.mu.Lock()
	defer d.mu.Unlock()
	if d.revisions == nil {
		d.revisions = make(map[string]uint64)
	}
	if !exists || current.Password != user.Password || !slices.Equal(current.Tags, user.Tags) {
		d.changes++
		d.revisions[user.Name] = d.changes
	}
	d.users[user.Name] = user
	return nil
}

// DeletePermissionsOf shuts a user out of every virtual host.
func (d *Directory) DeletePermissionsOf(store Store, name string) error {
	return d.revoke(store, func(s scope) bool { return s.user == name })
}

// DeleteUser removes a user's permissions and then the user, so that a power
// cut in between leaves no more access than there was.
func (d *Directory) DeleteUser(store Store, name string) error {
	if err := d.DeletePermissionsOf(store, name); err != nil {
		return err
	}
	if err := Erase(store, userKey(name), name == Guest); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	delete(d.users, name)
	delete(d.revisions, name)
	return nil
}

// PutPermission adds or replaces a valid permission. It writes nothing if nothing changes.
func (d *Directory) PutPermission(store Store, p Permission) error {
	if current, _ := d.Permission(p.User, p.VHost); current == p {
		return nil
	}
	s := scope{p.User, p.VHost}
	if err := store.Put(s.key(), encodePermission(p)); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.setGrant(s, newGrant(p))
	d.version.Add(1)
	return nil
}

// setGrant takes nil to delete one. The caller holds mu, or is alone.
func (d *Directory) setGrant(s scope, granted *grant) {
	if before := d.grants[s]; before != nil {
		d.bytes.Add(-before.Cost())
		d.countHeld(s.user, -1)
	}
	if granted == nil {
		delete(d.grants, s)
		return
	}
	d.grants[s] = granted
	d.bytes.Add(granted.Cost())
	d.countHeld(s.user, 1)
}

func (d *Directory) countHeld(user string, change int) {
	d.held[user] += change
	if d.held[user] == 0 {
		delete(d.held, user)
	}
}

// DeletePermission shuts a user out of a virtual host. Its topic permissions
// stay, to limit it if it is let in again.
func (d *Directory) DeletePermission(store Store, user, vhost string) error {
	s := scope{user, vhost}
	if err := Erase(store, s.key(), s == guestScope); err != nil {
		return err
	}
	d.mu.Lock()
	defer d.mu.Unlock()
	d.setGrant(s, nil)
	d.version.Add(1)
	return nil
}

// DeletePermissionsIn shuts everyone out of a virtual host.
func (d *Directory) DeletePermissionsIn(store Store, vhost string) error {
	return d.revoke(store, func(s scope) bool { return s.vhost == vhost })
}

// revoke deletes topic permissions last, since a permission is wider without them.
func (d *Directory) revoke(store Store, chosen func(scope) bool) error {
	// Only changes write to the map, and this is the one under way.
	for s := range d.grants {
		if chosen(s) {
			if err := d.DeletePermission(store, s.user, s.vhost); err != nil {
				return err
			}
		}
	}
	return d.deleteTopics(store, chosen)
}
