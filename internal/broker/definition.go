package broker

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"slices"
	"strconv"

	"runnel/amqp"
	"runnel/internal/broker/access"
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
	// settingPrefix marks an entry that is no definition.
	settingPrefix = "setting "

	// transientID marks the ID of something that is not stored.
	transientID = 1 << 62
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
func (d *declared) stored() bool { return d.id&transientID == 0 }

// keyWith puts the virtual host's name after its length, since names may hold any bytes.
func (d *declared) keyWith(prefix string) string {
	return prefix + string([]byte{byte(len(d.vhostName))}) + d.vhostName + d.name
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
	id, hasID := lookup(encoded, "id").value.Int()
	vhost, hasVHost := lookup(encoded, "vhost").text()
	name, hasName := lookup(encoded, "name").text()
	autoDelete, _ := lookup(encoded, "auto_delete").value.Bool()
	arguments, _ := lookup(encoded, "arguments").value.Table()
	if !hasID || id <= 0 || id >= transientID || !hasVHost || !hasName {
		return declared{}, errIncomplete
	}
	return declared{id: uint64(id), vhostName: vhost, name: name, durable: true, autoDelete: autoDelete, arguments: slices.Clone(arguments)}, nil
}

// definition is what was declared about a queue.
type definition struct {
	declared
	// settings is what the arguments mean.
	settings settings
	// hasBookmarks says that a stream's bookmark file was made, so that its loss can
	// be told. Unlike the rest it changes, under Broker.definitionsMu.
	hasBookmarks bool
	// retentionChanges are the arguments that an operator has changed, likewise.
	retentionChanges amqp.Table
	// deleted says that the queue lives on only to send its dead letters, likewise.
	deleted bool
}

func (d *definition) deletedKey() string { return deletedQueuePrefix + strconv.FormatUint(d.id, 10) }

func (d *definition) encode() amqp.Table {
	encoded := d.declared.encode().With("has_bookmarks", amqp.Bool(d.hasBookmarks))
	if len(d.retentionChanges) > 0 {
		encoded = encoded.With("retention_changes", amqp.TableValue(d.retentionChanges))
	}
	return encoded
}

func decodeQueue(encoded amqp.Table) (*definition, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return nil, err
	}
	settings, err := parseSettings(d.arguments)
	hasBookmarks, _ := lookup(encoded, "has_bookmarks").value.Bool()
	changes, _ := lookup(encoded, "retention_changes").value.Table()
	return &definition{declared: d, settings: settings, hasBookmarks: hasBookmarks, retentionChanges: slices.Clone(changes)}, err
}

func (x *exchange) encode() amqp.Table {
	return x.declared.encode().With("type", amqp.String(x.kind)).With("internal", amqp.Bool(x.internal))
}

func decodeExchange(encoded amqp.Table) (*exchange, error) {
	d, err := decodeDeclared(encoded)
	if err != nil {
		return nil, err
	}
	kind, _ := lookup(encoded, "type").text()
	internal, _ := lookup(encoded, "internal").value.Bool()
	return newExchange(d, kind, internal)
}

func (info VHostInfo) encode() amqp.Table {
	return amqp.Table(nil).
		With("name", amqp.String(info.Name)).
		With("description", amqp.String(info.Description)).
		With("tags", amqp.String(access.JoinTags(info.Tags)))
}

func decodeVHost(encoded amqp.Table) (VHostInfo, error) {
	if err := encoded.Validate(); err != nil {
		return VHostInfo{}, err
	}
	name, hasName := lookup(encoded, "name").text()
	description, _ := lookup(encoded, "description").text()
	tags, _ := lookup(encoded, "tags").text()
	if !hasName {
		return VHostInfo{}, errIncomplete
	}
	return VHostInfo{name, description, access.SplitTags(tags)}, nil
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
	destination := b.destination.declared()
	encoded := amqp.Table(nil).
		With("vhost", amqp.String(b.source.vhostName)).
		With("source", amqp.String(b.source.name)).
		With("source_id", amqp.Int64(int64(b.source.id))).
		With("destination", amqp.String(destination.name)).
		With("destination_id", amqp.Int64(int64(destination.id))).
		With("to_exchange", amqp.Bool(b.destination.exchange != nil)).
		With("routing_key", amqp.String(b.routingKey)).
		With("arguments", amqp.TableValue(amqp.Table(b.arguments)))
	sum := sha256.Sum256(encoded)
	return bindingPrefix + hex.EncodeToString(sum[:16]), encoded
}

func decodeBinding(key string, encoded amqp.Table) (*storedBinding, error) {
	if err := encoded.Validate(); err != nil {
		return nil, err
	}
	b := &storedBinding{key: key}
	var complete bool
	b.vhostName, complete = lookup(encoded, "vhost").text()
	b.source, _ = lookup(encoded, "source").text()
	b.sourceID, _ = lookup(encoded, "source_id").value.Int()
	b.destination, _ = lookup(encoded, "destination").text()
	b.destinationID, _ = lookup(encoded, "destination_id").value.Int()
	b.toExchange, _ = lookup(encoded, "to_exchange").value.Bool()
	b.routingKey, _ = lookup(encoded, "routing_key").text()
	b.arguments, _ = lookup(encoded, "arguments").value.Table()
	if !complete {
		return nil, errIncomplete
	}
	return b, nil
}
