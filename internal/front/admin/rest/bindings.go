package rest

import (
	"net/url"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/schema"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

// boundIn is a binding with its virtual host.
type boundIn struct {
	vhost string
	schema.Binding
}

func (b *boundIn) describe() api.Binding { return convert.DescribeBinding(b.vhost, &b.Binding) }

// findBindings returns those that are wanted of the path's virtual host, or of all
// that the caller may see, with the default exchange's first.
func findBindings(r *web.Request, wanted func(*schema.Binding) bool) ([]boundIn, error) {
	vhosts, err := r.VHosts()
	if err != nil {
		return nil, err
	}
	var found []boundIn
	for _, v := range vhosts {
		for _, name := range v.QueueNames() {
			if b := (schema.Binding{Destination: name, RoutingKey: name}); wanted(&b) {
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
func replyBindings(r *web.Request, missing error, wanted func(*schema.Binding) bool) error {
	if missing != nil {
		return missing
	}
	found, err := findBindings(r, wanted)
	if err != nil {
		return err
	}
	return web.ReplyList(r, found, func(b *boundIn) string { return b.Destination }, (*boundIn).describe)
}

func listBindings(r *web.Request) error {
	return replyBindings(r, nil, func(*schema.Binding) bool { return true })
}

func listQueueBindings(r *web.Request) error {
	q, err := view.FindQueue(r)
	return replyBindings(r, err, func(b *schema.Binding) bool { return !b.ToExchange && b.Destination == q.Name() })
}

func listBindingsFrom(r *web.Request) error {
	x, err := findExchange(r, "exchange")
	return replyBindings(r, err, func(b *schema.Binding) bool { return b.Source == x.Name })
}

func listBindingsTo(r *web.Request) error {
	x, err := findExchange(r, "exchange")
	return replyBindings(r, err, func(b *schema.Binding) bool { return b.ToExchange && b.Destination == x.Name })
}

type bindingEnds struct {
	source, destination string
	toExchange          bool
}

// findEnds returns the two ends in the path, which must exist.
func findEnds(r *web.Request) (ends bindingEnds, err error) {
	v, err := r.VHost()
	if err != nil {
		return ends, err
	}
	source, err := findExchange(r, "exchange")
	if err != nil {
		return ends, err
	}
	ends.source = source.Name
	switch r.PathValue("kind") {
	case "q":
		ends.destination = r.PathValue("destination")
		_, err = v.Inspect(ends.destination)
	case "e":
		ends.destination, ends.toExchange = exchangeName(r, "destination"), true
		_, err = findExchange(r, "destination")
	default:
		err = web.NotFound("a binding leads to q, a queue, or e, an exchange, and not to %.20q", r.PathValue("kind"))
	}
	return ends, err
}

func (ends bindingEnds) joins(b *schema.Binding) bool {
	return b.Source == ends.source && b.Destination == ends.destination && b.ToExchange == ends.toExchange
}

func listBindingsBetween(r *web.Request) error {
	ends, err := findEnds(r)
	return replyBindings(r, err, ends.joins)
}

func postBinding(r *web.Request) error {
	var settings api.BindingSettings
	if err := r.Decode(&settings); err != nil {
		return err
	}
	ends, err := findEnds(r)
	if err != nil {
		return err
	}
	binding, err := convert.NewBinding(ends.source, ends.destination, ends.toExchange, &settings)
	if err != nil {
		return err
	}
	return r.InSession(func(v *broker.VHost, session *broker.Session) error {
		if len(binding.Arguments) > 0 {
			convert.EncodingsOf(v).Reuse(binding)
		}
		if err := session.Bind(binding); err != nil {
			return err
		}
		// Clients take the key from this relative form. A colon would make it a scheme.
		location := url.PathEscape(binding.Destination) + "/" + url.PathEscape(convert.PropertiesKey(binding))
		r.Writer.Header().Set("Location", strings.ReplaceAll(location, ":", "%3A"))
		return r.ReplyPut(true, nil)
	})
}

// namedBindings returns the binding in the path: more than one if they differ only in what JSON cannot show.
func namedBindings(r *web.Request) ([]boundIn, error) {
	ends, err := findEnds(r)
	if err != nil {
		return nil, err
	}
	between, err := findBindings(r, ends.joins)
	if err != nil {
		return nil, err
	}
	key := r.PathValue("key")
	found := slices.DeleteFunc(slices.Clone(between), func(b boundIn) bool { return convert.PropertiesKey(&b.Binding) != key })
	if len(found) == 0 { // people type the routing key as it is
		found = slices.DeleteFunc(between, func(b boundIn) bool { return b.RoutingKey != key || len(b.Arguments) > 0 })
	}
	if len(found) == 0 {
		return nil, web.NotFound("no binding from %q to %q has the properties_key %.300q", ends.source, ends.destination, key)
	}
	return found, nil
}

var getBinding = one(first(namedBindings), plain((*boundIn).describe))

func deleteBinding(r *web.Request) error {
	found, err := namedBindings(r)
	if err != nil {
		return err
	}
	return r.InSession(func(_ *broker.VHost, session *broker.Session) error {
		for i := range found {
			if err := session.Unbind(&found[i].Binding); err != nil {
				return err
			}
		}
		return r.ReplyDone(nil)
	})
}
