package admin

import (
	"cmp"
	"crypto/sha256"
	"encoding/base64"
	"net/url"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker"
)

const (
	kindQueue    = "queue"
	kindExchange = "exchange"
)

// boundIn is a binding with its virtual host.
type boundIn struct {
	vhost string
	broker.Binding
}

func describeBinding(b *boundIn) api.Binding {
	kind := kindQueue
	if b.ToExchange {
		kind = kindExchange
	}
	return api.Binding{
		Source: b.Source, VHost: b.vhost, Destination: b.Destination, DestinationType: kind,
		RoutingKey: b.RoutingKey, Arguments: toJSON(b.Arguments), PropertiesKey: propertiesKey(&b.Binding),
	}
}

// propertiesKey is spelled as RabbitMQ's, since tools make up the key of a binding without arguments.
func propertiesKey(b *broker.Binding) string {
	key := strings.ReplaceAll(url.QueryEscape(b.RoutingKey), "~", "%7E")
	if len(b.Arguments) == 0 {
		return cmp.Or(key, "~")
	}
	sum := sha256.Sum256([]byte(canonical(b.Arguments)))
	return key + "~" + base64.RawURLEncoding.EncodeToString(sum[:9])
}

func newBinding(source, destination string, toExchange bool, settings *api.BindingSettings) (*broker.Binding, error) {
	arguments, err := toAMQP(settings.Arguments)
	return &broker.Binding{Source: source, Destination: destination, ToExchange: toExchange, RoutingKey: settings.RoutingKey, Arguments: arguments},
		cmp.Or(err, checkName("the routing key", settings.RoutingKey))
}

// bindingSpellings holds the arguments of bindings as their clients encoded them. The broker
// tells a 32-bit 1 from a 64-bit 1 and JSON cannot, so the same binding would be added again.
type bindingSpellings map[bindingName]amqp.Table

type bindingName struct {
	source, destination, key string
	toExchange               bool
}

func nameOf(b *broker.Binding) bindingName {
	return bindingName{b.Source, b.Destination, propertiesKey(b), b.ToExchange}
}

func spellingsOf(v *broker.VHost) bindingSpellings {
	spellings := make(bindingSpellings)
	for _, b := range v.Bindings() {
		if len(b.Arguments) > 0 {
			spellings[nameOf(&b)] = b.Arguments
		}
	}
	return spellings
}

func (s bindingSpellings) respell(b *broker.Binding) {
	if arguments, exists := s[nameOf(b)]; exists {
		b.Arguments = arguments
	}
}

// bindings returns those that are wanted of the path's virtual host, or of all
// that the caller may see, with the default exchange's first.
func (r *request) bindings(wanted func(*broker.Binding) bool) ([]boundIn, error) {
	vhosts, err := r.vhosts()
	if err != nil {
		return nil, err
	}
	var found []boundIn
	for _, v := range vhosts {
		for _, name := range v.QueueNames() {
			if b := (broker.Binding{Destination: name, RoutingKey: name}); wanted(&b) {
				found = append(found, boundIn{v.Name(), b})
			}
		}
		for _, b := range v.Bindings() {
			if wanted(&b) {
				found = append(found, boundIn{v.Name(), b})
			}
		}
	}
	return found, nil
}

// replyBindings lists the bindings that are wanted, unless one of their ends is missing.
func (r *request) replyBindings(missing error, wanted func(*broker.Binding) bool) error {
	if missing != nil {
		return missing
	}
	found, err := r.bindings(wanted)
	if err != nil {
		return err
	}
	return replyList(r, found, func(b *boundIn) string { return b.Destination }, describeBinding)
}

func (h *Handler) listBindings(r *request) error {
	return r.replyBindings(nil, func(*broker.Binding) bool { return true })
}

func (h *Handler) listQueueBindings(r *request) error {
	q, err := r.queue()
	return r.replyBindings(err, func(b *broker.Binding) bool { return !b.ToExchange && b.Destination == q.Name() })
}

func (h *Handler) listBindingsFrom(r *request) error {
	x, err := r.exchange("exchange")
	return r.replyBindings(err, func(b *broker.Binding) bool { return b.Source == x.Name })
}

func (h *Handler) listBindingsTo(r *request) error {
	x, err := r.exchange("exchange")
	return r.replyBindings(err, func(b *broker.Binding) bool { return b.ToExchange && b.Destination == x.Name })
}

// ends returns the two ends in the path, which must exist.
func (r *request) ends() (ends bindingName, err error) {
	v, err := r.vhost()
	if err != nil {
		return ends, err
	}
	source, err := r.exchange("exchange")
	if ends.source = source.Name; err != nil {
		return ends, err
	}
	switch r.PathValue("kind") {
	case "q":
		ends.destination = r.PathValue("destination")
		_, err = v.Inspect(ends.destination)
	case "e":
		ends.destination, ends.toExchange = r.exchangeName("destination"), true
		_, err = r.exchange("destination")
	default:
		err = notFound("a binding leads to q, a queue, or e, an exchange, and not to %.20q", r.PathValue("kind"))
	}
	return ends, err
}

func (ends bindingName) joins(b *broker.Binding) bool {
	return b.Source == ends.source && b.Destination == ends.destination && b.ToExchange == ends.toExchange
}

func (h *Handler) listBindingsBetween(r *request) error {
	ends, err := r.ends()
	return r.replyBindings(err, ends.joins)
}

func (h *Handler) postBinding(r *request) error {
	var settings api.BindingSettings
	if err := r.decode(&settings); err != nil {
		return err
	}
	ends, err := r.ends()
	if err != nil {
		return err
	}
	binding, err := newBinding(ends.source, ends.destination, ends.toExchange, &settings)
	if err != nil {
		return err
	}
	return r.inSession(func(v *broker.VHost, session *broker.Session) error {
		if len(binding.Arguments) > 0 {
			spellingsOf(v).respell(binding)
		}
		if err := session.Bind(binding); err != nil {
			return err
		}
		// Clients take the key from this relative form. A colon would make it a scheme.
		location := url.PathEscape(binding.Destination) + "/" + url.PathEscape(propertiesKey(binding))
		r.w.Header().Set("Location", strings.ReplaceAll(location, ":", "%3A"))
		return r.replyPut(true, nil)
	})
}

// namedBindings returns the binding in the path: more than one if they differ only in what JSON cannot show.
func (r *request) namedBindings() ([]boundIn, error) {
	ends, err := r.ends()
	if err != nil {
		return nil, err
	}
	between, err := r.bindings(ends.joins)
	if err != nil {
		return nil, err
	}
	key := r.PathValue("key")
	found := slices.DeleteFunc(slices.Clone(between), func(b boundIn) bool { return propertiesKey(&b.Binding) != key })
	if len(found) == 0 { // people type the routing key as it is
		found = slices.DeleteFunc(between, func(b boundIn) bool { return b.RoutingKey != key || len(b.Arguments) > 0 })
	}
	if len(found) == 0 {
		return nil, notFound("no binding from %q to %q has the properties_key %.300q", ends.source, ends.destination, key)
	}
	return found, nil
}

func (h *Handler) getBinding(r *request) error {
	found, err := r.namedBindings()
	if err != nil {
		return err
	}
	return r.replyOne(describeBinding(&found[0]))
}

func (h *Handler) deleteBinding(r *request) error {
	found, err := r.namedBindings()
	if err != nil {
		return err
	}
	return r.inSession(func(_ *broker.VHost, session *broker.Session) error {
		for i := range found {
			if err := session.Unbind(&found[i].Binding); err != nil {
				return err
			}
		}
		return r.replyDone(nil)
	})
}
