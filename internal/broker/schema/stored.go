package schema

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"math"
	"slices"
	"strconv"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/access"
	"runnel/internal/broker/args"
	"runnel/internal/broker/settings"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
)

// A stored definition's key starts with its kind. Its value is an AMQP table,
// which keeps any name intact and has room for more.
const (
	queuePrefix    = "queue "
	exchangePrefix = "exchange "
	bindingPrefix  = "binding "
	vhostPrefix    = "vhost "
	// deletedQueuePrefix marks a deleted queue that has dead letters to send.
	deletedQueuePrefix = "deleted_queue "
)

var errIncomplete = errors.New("the definition is incomplete")

func (d *Declared) encode() amqp.Table {
	return amqp.Table(nil).
		With("id", amqp.Int64(int64(d.ID))).
		With("vhost", amqp.String(d.VHost)).
		With("name", amqp.String(d.Name)).
		With("auto_delete", amqp.Bool(d.AutoDelete)).
		With("arguments", amqp.TableValue(d.Arguments))
}

func decodeDeclared(encoded amqp.Table) (Declared, error) {
	if err := encoded.Validate(); err != nil {
		return Declared{}, err
	}
	id, hasID := args.Lookup(encoded, "id").Value.Int()
	vhost, hasVHost := args.Lookup(encoded, "vhost").Text()
	name, hasName := args.Lookup(encoded, "name").Text()
	autoDelete, _ := args.Lookup(encoded, "auto_delete").Value.Bool()
	arguments, _ := args.Lookup(encoded, "arguments").Value.Table()
	if !hasID || id <= 0 || id >= datadir.TransientID || !hasVHost || !hasName {
		return Declared{}, errIncomplete
	}
	return Declared{ID: uint64(id), VHost: vhost, Name: name, Durable: true, AutoDelete: autoDelete, Arguments: slices.Clone(arguments)}, nil
}

// DeletedKey takes the place of Key while a deleted queue sends its dead letters.
func (d *Queue) DeletedKey() string { return deletedQueuePrefix + strconv.FormatUint(d.ID, 10) }

func (d *Queue) Encode() amqp.Table {
	encoded := d.encode().With("has_bookmarks", amqp.Bool(d.HasBookmarks))
	if len(d.Changes) > 0 {
		encoded = encoded.With("retention_changes", amqp.TableValue(d.Changes))
	}
	if d.Paused {
		encoded = encoded.With("paused", amqp.Bool(true))
	}
	return encoded
}

// Key is the queue's among the definitions.
func (d *Queue) Key() string { return definitions.Key(queuePrefix, d.VHost, d.Name) }

// IsQueueKey reports whether a key is that of a queue which has not been deleted.
func IsQueueKey(key string) bool { return strings.HasPrefix(key, queuePrefix) }

func decodeQueue(encoded amqp.Table) (*Queue, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return nil, err
	}
	_, err = settings.ResolveQueue(settings.Sources{Declared: d.Arguments})
	hasBookmarks, _ := args.Lookup(encoded, "has_bookmarks").Value.Bool()
	changes, _ := args.Lookup(encoded, "retention_changes").Value.Table()
	paused, _ := args.Lookup(encoded, "paused").Value.Bool()
	return &Queue{Declared: d, Paused: paused, HasBookmarks: hasBookmarks, Changes: slices.Clone(changes)}, err
}

// Key is the exchange's among the definitions.
func (x *Exchange) Key() string { return definitions.Key(exchangePrefix, x.VHost, x.Name) }

// Encode takes the arguments that an operator has changed.
func (x *Exchange) Encode(changes amqp.Table) amqp.Table {
	encoded := x.encode().With("type", amqp.String(x.Type)).With("internal", amqp.Bool(x.Internal))
	if len(changes) > 0 {
		encoded = encoded.With("changes", amqp.TableValue(changes))
	}
	return encoded
}

// StoredExchange is an exchange with the arguments that an operator has changed.
type StoredExchange struct {
	*Exchange
	Changes amqp.Table
}

func decodeExchange(encoded amqp.Table) (StoredExchange, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return StoredExchange{}, err
	}
	typeName, _ := args.Lookup(encoded, "type").Text()
	internal, _ := args.Lookup(encoded, "internal").Value.Bool()
	changes, _ := args.Lookup(encoded, "changes").Value.Table()
	x, err := newExchange(d, typeName, internal)
	return StoredExchange{x, slices.Clone(changes)}, err
}

// VHostKey returns that of a virtual host among the definitions.
func VHostKey(name string) string { return vhostPrefix + name }

func (info VHost) Encode() amqp.Table {
	encoded := amqp.Table(nil).
		With("name", amqp.String(info.Name)).
		With("description", amqp.String(info.Description)).
		With("tags", amqp.String(access.JoinTags(info.Tags)))
	if info.DefaultQueueType != "" {
		encoded = encoded.With("default_queue_type", amqp.String(info.DefaultQueueType))
	}
	return info.Limits.AddTo(encoded)
}

func decodeVHost(encoded amqp.Table) (VHost, error) {
	if err := encoded.Validate(); err != nil {
		return VHost{}, err
	}
	name, hasName := args.Lookup(encoded, "name").Text()
	description, _ := args.Lookup(encoded, "description").Text()
	tags, _ := args.Lookup(encoded, "tags").Text()
	if !hasName {
		return VHost{}, errIncomplete
	}
	queueType, _ := args.Lookup(encoded, "default_queue_type").Text()
	return VHost{name, description, access.SplitTags(tags), queueType, access.LimitsIn(encoded)}, nil
}

// StoredBinding names both ends with their IDs. Deleting an end is one change,
// after which its bindings are dead even if a crash leaves them in the file.
type StoredBinding struct {
	// Key is its own among the definitions.
	Key, VHost string
	Binding
	SourceID, DestinationID int64
}

// Encode returns the key and the value of a binding's definition.
func (b Bound) Encode() (string, amqp.Table) {
	encoded := amqp.Table(nil).
		With("vhost", amqp.String(b.Source.VHost)).
		With("source", amqp.String(b.Source.Name)).
		With("source_id", amqp.Int64(int64(b.Source.ID))).
		With("destination", amqp.String(b.Destination.Name)).
		With("destination_id", amqp.Int64(int64(b.Destination.ID))).
		With("to_exchange", amqp.Bool(b.ToExchange)).
		With("routing_key", amqp.String(b.RoutingKey)).
		With("arguments", amqp.TableValue(amqp.Table(b.Arguments)))
	sum := sha256.Sum256(encoded)
	return bindingPrefix + hex.EncodeToString(sum[:16]), encoded
}

func decodeBinding(key string, encoded amqp.Table) (*StoredBinding, error) {
	if err := encoded.Validate(); err != nil {
		return nil, err
	}
	b := &StoredBinding{Key: key}
	var complete bool
	b.VHost, complete = args.Lookup(encoded, "vhost").Text()
	b.Source, _ = args.Lookup(encoded, "source").Text()
	b.SourceID, _ = args.Lookup(encoded, "source_id").Value.Int()
	b.Destination, _ = args.Lookup(encoded, "destination").Text()
	b.DestinationID, _ = args.Lookup(encoded, "destination_id").Value.Int()
	b.ToExchange, _ = args.Lookup(encoded, "to_exchange").Value.Bool()
	b.RoutingKey, _ = args.Lookup(encoded, "routing_key").Text()
	b.Arguments, _ = args.Lookup(encoded, "arguments").Value.Table()
	if !complete {
		return nil, errIncomplete
	}
	return b, nil
}

// DefinedQueue returns the ID of the queue that a definition is about, if it is about one or a delayed exchange.
func DefinedQueue(key string, value []byte) (uint64, bool) {
	if strings.HasPrefix(key, exchangePrefix) {
		if x, err := decodeExchange(value); err == nil && x.Delays {
			return x.ID, true
		}
	}
	if !strings.HasPrefix(key, queuePrefix) && !strings.HasPrefix(key, deletedQueuePrefix) {
		return 0, false
	}
	d, err := decodeDeclared(value)
	return d.ID, err == nil
}

// RenamedQueue returns a queue's definition with a suffix added to its name. That of
// a delayed exchange becomes a plain queue's, which has its messages.
func RenamedQueue(value []byte, suffix string) (name, key string, renamed []byte, err error) {
	d, err := decodeQueue(value)
	if err != nil {
		return "", "", nil, err
	}
	d.Name = d.Name[:min(len(d.Name), math.MaxUint8-len(suffix))] + suffix
	return d.Name, d.Key(), d.Encode(), nil
}
