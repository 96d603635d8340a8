package page

import (
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

type shownExchange struct {
	api.Exchange
	ID       string `json:"id"`
	BuiltIn  bool   `json:"built_in"`
	Bindings int    `json:"bindings"`
	// May is given only in its own view.
	May offers `json:"may,omitzero"`
}

type shownBinding struct {
	api.Binding
	ID string `json:"id"`
	// SourceID and DestinationID are those of its ends.
	SourceID      string `json:"source_id"`
	DestinationID string `json:"destination_id"`
	May           offers `json:"may"`
}

type exchangeIn struct {
	vhost *broker.VHost
	broker.ExchangeInfo
}

func (x *exchangeIn) show() shownExchange {
	return shownExchange{
		Exchange: convert.DescribeExchange(x.vhost.Name(), x.ExchangeInfo), BuiltIn: x.BuiltIn, Bindings: x.vhost.CountBindings(x.Name),
		ID: idOf("vhost", x.vhost.Name(), "exchange", access.ExchangeName(x.Name)),
	}
}

// showExchanges puts those that somebody has made before those that every virtual host has.
func showExchanges(r *web.Request, l listing) *page[shownExchange] {
	var all []exchangeIn
	vhosts, _ := r.VHosts() // with none in the path, none can be missing
	for _, v := range vhosts {
		for _, x := range v.Exchanges() {
			all = append(all, exchangeIn{v, x})
		}
	}
	rank := func(i int) int64 {
		switch {
		case !l.matches(access.ExchangeName(all[i].Name)):
			return unmatched
		case all[i].BuiltIn:
			return 0
		}
		return 1
	}
	return pageOf(len(all), l, rank, func(i int) shownExchange { return all[i].show() })
}

func fillExchange(s *snapshot, r *web.Request, l listing) {
	r.SetPathValue("vhost", r.Query().Get("vhost"))
	v, err := r.VHost()
	if err != nil {
		s.Missing = web.Explain(err).Reason
		return
	}
	name := r.Query().Get("exchange")
	if name == api.DefaultExchange {
		name = ""
	}
	x, exists := v.Exchange(name)
	if !exists {
		s.Missing = web.Explain(web.NotFound("no exchange %.255q in vhost %q", name, v.Name())).Reason
		return
	}
	s.Exchange = new((&exchangeIn{v, x}).show())
	s.Exchange.May = exchangeOffers(r, v.Name(), &x)
	s.Bindings = showBindings(r, v.Name(), v.ExchangeBindings(name), l)
}

func showBindings(r *web.Request, vhost string, bindings []schema.Binding, l listing) *page[shownBinding] {
	l.size = bindingsPerPage
	return pageOf(len(bindings), l, func(int) int64 { return 0 }, func(i int) shownBinding {
		b := &bindings[i]
		described := convert.DescribeBinding(vhost, b)
		kind, source := described.DestinationType, idOf("vhost", vhost, "exchange", b.Source)
		return shownBinding{
			Binding: described, SourceID: source, DestinationID: idOf("vhost", vhost, kind, b.Destination), May: bindingOffers(r, vhost, b),
			ID: source + "&" + idOf("kind", kind[:1], "destination", b.Destination, "key", described.PropertiesKey),
		}
	})
}
