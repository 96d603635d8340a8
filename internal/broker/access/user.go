package access

import (
	"cmp"
	"maps"
	"slices"
	"strings"
	"unicode"
	"unicode/utf8"

	"runnel/internal/broker/errs"
)

const (
	// Guest is the user of a new data folder. Its password is its name.
	Guest = "guest"
	// DefaultVHost is the virtual host of a new data folder.
	DefaultVHost = "/"

	// These are the tags that this package knows. Any other is kept.
	TagAdministrator = "administrator"
	TagMonitoring    = "monitoring"
	TagImpersonator  = "impersonator"

	// maxNameBytes is what AMQP can carry as a virtual host or a user_id.
	maxNameBytes = 255
	maxTags      = 32
)

// Role says what a user may do over HTTP. Each includes those before it.
type Role int

const (
	// RoleNone has no rights beyond its permissions.
	RoleNone Role = iota
	// RoleMonitoring may look at everything but secrets.
	RoleMonitoring
	// RoleAdministrator may also change it.
	RoleAdministrator
)

// User is someone who may log in.
type User struct {
	Name string
	// Tags are RabbitMQ's. Those of a User from a Directory must not be modified.
	Tags []string
	// Password is zero for a user that logs in only with a certificate.
	Password Hash
	Limits   Limits
}

// Equal reports whether two users of one name are alike.
func (u User) Equal(other User) bool {
	return u.Password == other.Password && slices.Equal(u.Tags, other.Tags) && maps.Equal(u.Limits, other.Limits)
}

// Role returns the highest role among the user's tags.
func (u User) Role() Role {
	switch {
	case slices.Contains(u.Tags, TagAdministrator):
		return RoleAdministrator
	case slices.Contains(u.Tags, TagMonitoring):
		return RoleMonitoring
	}
	return RoleNone
}

// Validate says what keeps a user from being stored.
func (u User) Validate() error {
	if err := CheckName("a user's name", u.Name); err != nil {
		return err
	}
	return cmp.Or(CheckTags(u.Tags), u.Limits.Check(UserLimits))
}

// CheckName refuses a name that could not be typed, or carried by AMQP and JSON.
func CheckName(what, name string) error {
	switch {
	case name == "":
		return refusal("%s must not be empty", what)
	case len(name) > maxNameBytes:
		return refusal("%s takes %d bytes; the limit is %d", what, len(name), maxNameBytes)
	case !utf8.ValidString(name) || strings.ContainsFunc(name, unicode.IsControl):
		return refusal("%s must be UTF-8 without control characters, unlike %.64q", what, name)
	}
	return nil
}

// CheckTags refuses the tags of a user or a virtual host if they cannot be stored.
func CheckTags(tags []string) error {
	if len(tags) > maxTags {
		return refusal("there are %d tags; the limit is %d", len(tags), maxTags)
	}
	for _, tag := range tags {
		if err := CheckName("a tag", tag); err != nil {
			return err
		}
		if strings.Contains(tag, tagSeparator) {
			return refusal("a tag must not hold a comma, unlike %.64q", tag)
		}
	}
	return nil
}

func refusal(format string, args ...any) error {
	return errs.Invalid.Errorf(format, args...)
}
