package schema

import (
	"cmp"
	"maps"
	"slices"

	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
)

const maxDescriptionBytes = 4096

// VHost is what is defined about a virtual host.
type VHost struct {
	Name, Description string
	Tags              []string
	// DefaultQueueType is for queues that are declared with none. It is "" for classic.
	DefaultQueueType string
	Limits           access.Limits
}

// Validate says what keeps a virtual host from being stored.
func (info VHost) Validate() error {
	if len(info.Description) > maxDescriptionBytes {
		return errs.Invalid.Errorf("the description takes %d bytes; the limit is %d", len(info.Description), maxDescriptionBytes)
	}
	if t := info.DefaultQueueType; t != "" && t != settings.TypeQuorum && t != settings.TypeStream {
		return errs.Invalid.Errorf("default_queue_type is %.40q; it must be classic, quorum or stream", t)
	}
	return cmp.Or(access.CheckName("a vhost's name", info.Name), access.CheckTags(info.Tags), info.Limits.Check(access.VHostLimits))
}

func (info VHost) Equal(other VHost) bool {
	return info.Description == other.Description && slices.Equal(info.Tags, other.Tags) &&
		info.DefaultQueueType == other.DefaultQueueType && maps.Equal(info.Limits, other.Limits)
}

// NoVHost is the error for one that is not there.
func NoVHost(name string) error { return errs.NotFound.Errorf("no vhost %s", errs.Quote(name)) }
