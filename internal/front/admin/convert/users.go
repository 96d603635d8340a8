package convert

import (
	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
)

func DescribeUser(user *access.User) api.User {
	algorithm, hash := user.Password.Export()
	return api.User{Name: user.Name, PasswordHash: hash, HashingAlgorithm: algorithm, Tags: user.Tags, Limits: api.NamedLimits(user.Limits)}
}

func DescribePermission(p *access.Permission) api.Permission { return api.Permission(*p) }

// ChangedUser keeps a slow hash that already fits the password, so that nothing has to be written.
func ChangedUser(user access.User, settings *api.UserSettings) (_ access.User, err error) {
	if settings.Tags != nil {
		user.Tags = settings.Tags
	}
	hasPassword := settings.Password != nil && *settings.Password != ""
	hasHash := settings.PasswordHash != nil && *settings.PasswordHash != ""
	switch {
	case hasPassword && hasHash:
		err = errs.Invalid.Errorf("give password or password_hash, not both")
	case hasHash:
		user.Password, err = access.ImportHash(settings.HashingAlgorithm, *settings.PasswordHash)
	case hasPassword && (user.Password.Portable() || !user.Password.Matches(*settings.Password)):
		user.Password, err = access.HashPassword(*settings.Password)
	case !hasPassword && (settings.Password != nil || settings.PasswordHash != nil):
		user.Password = access.Hash{}
	}
	return user, err
}

// Patterns are a permission's, of which none may be left out.
type Patterns struct {
	Configure *string `json:"configure"`
	Write     *string `json:"write"`
	Read      *string `json:"read"`
}

func (p Patterns) Permission(user, vhost string) (access.Permission, error) {
	if p.Configure == nil || p.Write == nil || p.Read == nil {
		return access.Permission{}, errs.Invalid.Errorf(`configure, write and read must all be given; ".*" allows every name and "" none`)
	}
	return access.Permission{User: user, VHost: vhost, Configure: *p.Configure, Write: *p.Write, Read: *p.Read}, nil
}

func DescribeTopicPermission(p *access.TopicPermission) api.TopicPermission {
	return api.TopicPermission(*p)
}

// TopicPatterns are a topic permission's fields, of which none may be left out.
type TopicPatterns struct {
	Exchange *string `json:"exchange"`
	Write    *string `json:"write"`
	Read     *string `json:"read"`
}

func (p TopicPatterns) Permission(user, vhost string) (access.TopicPermission, error) {
	if p.Exchange == nil || p.Write == nil || p.Read == nil {
		return access.TopicPermission{}, errs.Invalid.Errorf(`exchange, write and read must all be given; ".*" allows every routing key and "" none`)
	}
	return access.TopicPermission{User: user, VHost: vhost, Exchange: *p.Exchange, Write: *p.Write, Read: *p.Read}, nil
}
