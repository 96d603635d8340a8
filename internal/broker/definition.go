package broker

import (
	"errors"
	"slices"

	"runnel/amqp"
)

// definition is what was declared about a queue. It never changes.
type definition struct {
	// id is never used twice in a data folder.
	id          uint64
	vhost, name string
	// arguments are as the client gave them, and settings is what they mean.
	arguments amqp.Table
	settings  settings
}

// key names a queue among the definitions. Names may hold any bytes, so the
// virtual host's goes after its length.
func (d *definition) key() string {
	return "queue " + string([]byte{byte(len(d.vhost))}) + d.vhost + d.name
}

// encode uses an AMQP table, which keeps any name intact and has room for more.
func (d *definition) encode() []byte {
	return amqp.Table(nil).
		With("id", amqp.Int64(int64(d.id))).
		With("vhost", amqp.String(d.vhost)).
		With("name", amqp.String(d.name)).
		With("arguments", amqp.TableValue(d.arguments))
}

func decodeDefinition(encoded amqp.Table) (*definition, error) {
	if err := encoded.Validate(); err != nil {
		return nil, err
	}
	field := func(name string) amqp.Value {
		value, _ := encoded.Lookup(name)
		return value
	}
	id, hasID := field("id").Int()
	vhost, hasVHost := field("vhost").Bytes()
	name, hasName := field("name").Bytes()
	arguments, _ := field("arguments").Table()
	if !hasID || id <= 0 || !hasVHost || !hasName {
		return nil, errors.New("a queue's definition is incomplete")
	}
	settings, err := parseSettings(arguments)
	return &definition{
		id: uint64(id), vhost: string(vhost), name: string(name),
		arguments: slices.Clone(arguments), settings: settings,
	}, err
}
