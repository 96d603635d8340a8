package policy

import (
	"errors"
	"iter"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/storage/definitions"
)

const (
	policyPrefix    = "policy "
	operatorPrefix  = "operator_policy "
	parameterPrefix = "parameter "
)

var errMisplaced = errors.New("the entry is not the one that its key names")

// Owns reports whether a key of the definitions store belongs to a Set.
func Owns(key string) bool {
	return strings.HasPrefix(key, policyPrefix) || strings.HasPrefix(key, operatorPrefix) || strings.HasPrefix(key, parameterPrefix)
}

// Key names the policy among the stored definitions.
func (s *Spec) Key() string {
	if s.Operator {
		return definitions.Key(operatorPrefix, s.VHost, s.Name)
	}
	return definitions.Key(policyPrefix, s.VHost, s.Name)
}

// Encode returns the value for that key.
func (p *Policy) Encode() amqp.Table {
	return amqp.Table(nil).
		With("vhost", amqp.String(p.VHost)).
		With("name", amqp.String(p.Name)).
		With("pattern", amqp.String(p.Pattern)).
		With("apply_to", amqp.String(p.ApplyTo)).
		With("priority", amqp.Int64(p.Priority)).
		With("definition", amqp.TableValue(p.Definition)).
		With("dialect", amqp.String(p.Dialect))
}

// Key is like [Spec.Key].
func (p Parameter) Key() string {
	return definitions.Key(parameterPrefix, p.VHost, definitions.Key("", p.Component, p.Name))
}

// Encode is like [Policy.Encode].
func (p Parameter) Encode() amqp.Table {
	return amqp.Table(nil).
		With("vhost", amqp.String(p.VHost)).
		With("component", amqp.String(p.Component)).
		With("name", amqp.String(p.Name)).
		With("value", amqp.String(p.Value))
}

// Load builds a set from all entries of a definitions store, skipping those of other
// kinds. It also returns the keys that it could not understand.
func Load(entries iter.Seq2[string, []byte]) (_ *Set, unreadable []string) {
	edit := new(Set).Edit()
	for key, value := range entries {
		if Owns(key) && edit.load(key, value) != nil {
			unreadable = append(unreadable, key)
		}
	}
	return edit.Result(), unreadable
}

func (e *Edit) load(key string, entry amqp.Table) error {
	if err := entry.Validate(); err != nil {
		return err
	}
	text := func(name string) string {
		value, _ := args.Lookup(entry, name).Text()
		return value
	}
	if strings.HasPrefix(key, parameterPrefix) {
		p := Parameter{text("vhost"), text("component"), text("name"), text("value")}
		if p.Key() != key || p.Validate() != nil {
			return errMisplaced
		}
		e.PutParameter(p)
		return nil
	}
	spec := Spec{
		Operator: strings.HasPrefix(key, operatorPrefix), VHost: text("vhost"), Name: text("name"),
		Pattern: text("pattern"), ApplyTo: text("apply_to"), Dialect: text("dialect"),
	}
	spec.Priority, _ = args.Lookup(entry, "priority").Value.Int()
	spec.Definition, _ = args.Lookup(entry, "definition").Value.Table()
	if spec.Key() != key {
		return errMisplaced
	}
	p, err := New(spec)
	if err == nil {
		e.Put(p)
	}
	return err
}
