package broker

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
	"runnel/internal/broker/policy"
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

// declared is what queues and exchanges have in common. It never changes.
type declared struct {
	// id is never used twice in a data folder. The built-in exchanges have none.
	id                  uint64
	vhostName, name     string
	durable, autoDelete bool
	// arguments are as the client gave them.
	arguments amqp.Table
}

// stored reports whether it outlives the broker.
func (d *declared) stored() bool { return d.id&datadir.TransientID == 0 }

func (d *declared) keyWith(prefix string) string {
	return definitions.Key(prefix, d.vhostName, d.name)
}

func (d *declared) encode() amqp.Table {
	return amqp.Table(nil).
		With("id", amqp.Int64(int64(d.id))).
		With("vhost", amqp.String(d.vhostName)).
		With("name", amqp.String(d.name)).
		With("auto_delete", amqp.Bool(d.autoDelete)).
		With("arguments", amqp.TableValue(d.arguments))
}

func decodeDeclared(encoded amqp.Table) (declared, error) {
	if err := encoded.Validate(); err != nil {
		return declared{}, err
	}
	id, hasID := args.Lookup(encoded, "id").Value.Int()
	vhost, hasVHost := args.Lookup(encoded, "vhost").Text()
	name, hasName := args.Lookup(encoded, "name").Text()
	autoDelete, _ := args.Lookup(encoded, "auto_delete").Value.Bool()
	arguments, _ := args.Lookup(encoded, "arguments").Value.Table()
	if !hasID || id <= 0 || id >= datadir.TransientID || !hasVHost || !hasName {
		return declared{}, errIncomplete
	}
	return declared{id: uint64(id), vhostName: vhost, name: name, durable: true, autoDelete: autoDelete, arguments: slices.Clone(arguments)}, nil
}

// definition is what was declared about a queue.
type definition struct {
	declared
	// hasBookmarks says that a stream's bookmark file was made, so that its loss can
	// be told. Unlike the rest it changes, under catalog.mu.
	hasBookmarks bool
	// retentionChanges are the arguments that an operator has changed, likewise.
	retentionChanges amqp.Table
	// deleted says that the queue lives on only to send its dead letters, likewise.
	deleted bool
	// temporary says that it is a front end's own, to which no policy and no max-queues applies.
	temporary bool
	// paused says that an operator has stopped its deliveries, likewise.
	paused bool
	// delays says that it is not stored, but follows from that of a delayed exchange.
	delays bool
}

func (d *definition) deletedKey() string { return deletedQueuePrefix + strconv.FormatUint(d.id, 10) }

func (d *definition) encode() amqp.Table {
	encoded := d.declared.encode().With("has_bookmarks", amqp.Bool(d.hasBookmarks))
	if len(d.retentionChanges) > 0 {
		encoded = encoded.With("retention_changes", amqp.TableValue(d.retentionChanges))
	}
	if d.paused {
		encoded = encoded.With("paused", amqp.Bool(true))
	}
	return encoded
}

func decodeQueue(encoded amqp.Table) (*definition, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return nil, err
	}
	_, err = settings.ResolveQueue(settings.Sources{Declared: d.arguments})
	hasBookmarks, _ := args.Lookup(encoded, "has_bookmarks").Value.Bool()
	changes, _ := args.Lookup(encoded, "retention_changes").Value.Table()
	paused, _ := args.Lookup(encoded, "paused").Value.Bool()
	return &definition{declared: d, paused: paused, hasBookmarks: hasBookmarks, retentionChanges: slices.Clone(changes)}, err
}

func (x *exchange) encode() amqp.Table { return x.encodeWith(x.settings.Load().Changes) }

func (x *exchange) encodeWith(changes amqp.Table) amqp.Table {
	encoded := x.declared.encode().With("type", amqp.String(x.typeName)).With("internal", amqp.Bool(x.internal))
	if len(changes) > 0 {
		encoded = encoded.With("changes", amqp.TableValue(changes))
	}
	return encoded
}

func decodeExchange(encoded amqp.Table) (*exchange, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return nil, err
	}
	typeName, _ := args.Lookup(encoded, "type").Text()
	internal, _ := args.Lookup(encoded, "internal").Value.Bool()
	changes, _ := args.Lookup(encoded, "changes").Value.Table()
	x, err := newExchange(d, typeName, internal)
	if err == nil && len(changes) > 0 {
		x.resolve(new(policy.Set), slices.Clone(changes))
	}
	return x, err
}

func (info VHostInfo) encode() amqp.Table {
	encoded := amqp.Table(nil).
		With("name", amqp.String(info.Name)).
		With("description", amqp.String(info.Description)).
		With("tags", amqp.String(access.JoinTags(info.Tags)))
	if info.DefaultQueueType != "" {
		encoded = encoded.With("default_queue_type", amqp.String(info.DefaultQueueType))
	}
	return info.Limits.AddTo(encoded)
}

func decodeVHost(encoded amqp.Table) (VHostInfo, error) {
	if err := encoded.Validate(); err != nil {
		return VHostInfo{}, err
	}
	name, hasName := args.Lookup(encoded, "name").Text()
	description, _ := args.Lookup(encoded, "description").Text()
	tags, _ := args.Lookup(encoded, "tags").Text()
	if !hasName {
		return VHostInfo{}, errIncomplete
	}
	queueType, _ := args.Lookup(encoded, "default_queue_type").Text()
	return VHostInfo{name, description, access.SplitTags(tags), queueType, access.LimitsIn(encoded)}, nil
}

// storedBinding names both ends with their IDs. Deleting an end is one change,
// after which its bindings are dead even if a crash leaves them in the file.
type storedBinding struct {
	key                     string // among the definitions
	vhostName               string
	source, destination     string
	sourceID, destinationID int64
	toExchange              bool
	routingKey              string
	arguments               amqp.Table
}

// encode returns the key and the value of a binding's definition.
func (b *binding) encode() (string, amqp.Table) {
	destination := b.Destination.declared()
	encoded := amqp.Table(nil).
		With("vhost", amqp.String(b.source.vhostName)).
		With("source", amqp.String(b.source.name)).
		With("source_id", amqp.Int64(int64(b.source.id))).
		With("destination", amqp.String(destination.name)).
		With("destination_id", amqp.Int64(int64(destination.id))).
		With("to_exchange", amqp.Bool(b.Destination.exchange != nil)).
		With("routing_key", amqp.String(b.Key)).
		With("arguments", amqp.TableValue(amqp.Table(b.Arguments)))
	sum := sha256.Sum256(encoded)
	return bindingPrefix + hex.EncodeToString(sum[:16]), encoded
}

func decodeBinding(key string, encoded amqp.Table) (*storedBinding, error) {
	if err := encoded.Validate(); err != nil {
		return nil, err
	}
	b := &storedBinding{key: key}
	var complete bool
	b.vhostName, complete = args.Lookup(encoded, "vhost").Text()
	b.source, _ = args.Lookup(encoded, "source").Text()
	b.sourceID, _ = args.Lookup(encoded, "source_id").Value.Int()
	b.destination, _ = args.Lookup(encoded, "destination").Text()
	b.destinationID, _ = args.Lookup(encoded, "destination_id").Value.Int()
	b.toExchange, _ = args.Lookup(encoded, "to_exchange").Value.Bool()
	b.routingKey, _ = args.Lookup(encoded, "routing_key").Text()
	b.arguments, _ = args.Lookup(encoded, "arguments").Value.Table()
	if !complete {
		return nil, errIncomplete
	}
	return b, nil
}

// DefinedQueue returns the ID of the queue that a definition is about, if it is about one or a delayed exchange.
func DefinedQueue(key string, value []byte) (uint64, bool) {
	if strings.HasPrefix(key, exchangePrefix) {
		if x, err := decodeExchange(value); err == nil && x.delays {
			return x.id, true
		}
	}
	if !strings.HasPrefix(key, queuePrefix) && !strings.HasPrefix(key, deletedQueuePrefix) {
		return 0, false
	}
	d, err := decodeDeclared(value)
	return d.id, err == nil
}

// RenamedQueue returns a queue's definition with a suffix added to its name. That of
// a delayed exchange becomes a plain queue's, which has its messages.
func RenamedQueue(value []byte, suffix string) (name, key string, renamed []byte, err error) {
	d, err := decodeQueue(value)
	if err != nil {
		return "", "", nil, err
	}
	d.name = d.name[:min(len(d.name), math.MaxUint8-len(suffix))] + suffix
	return d.name, d.keyWith(queuePrefix), d.encode(), nil
}
