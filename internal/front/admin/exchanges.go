package admin

import (
	"runnel/internal/api"
	"runnel/internal/broker"
	routing "runnel/internal/broker/route"
)

func describeExchange(vhost string, x broker.ExchangeInfo) api.Exchange {
	return api.Exchange{
		Name: x.Name, VHost: vhost, Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
		Arguments: toJSON(x.Arguments),
	}
}

// exchangeName returns an exchange's name from the path.
func (r *request) exchangeName(key string) string {
	if name := r.PathValue(key); name != api.DefaultExchange {
		return name
	}
	return ""
}

// exchange returns an exchange that the path names.
func (r *request) exchange(key string) (broker.ExchangeInfo, error) {
	v, err := r.vhost()
	if err != nil {
		return broker.ExchangeInfo{}, err
	}
	name := r.exchangeName(key)
	x, exists := v.Exchange(name)
	if !exists {
		return x, notFound("no exchange %.255q in vhost %q", name, v.Name())
	}
	return x, nil
}

func (h *Handler) listExchanges(r *request) error {
	vhosts, err := r.vhosts()
	if err != nil {
		return err
	}
	var exchanges []api.Exchange
	for _, v := range vhosts {
		for _, x := range v.Exchanges() {
			exchanges = append(exchanges, describeExchange(v.Name(), x))
		}
	}
	return replyList(r, exchanges, func(x *api.Exchange) string { return x.Name }, func(x *api.Exchange) *api.Exchange { return x })
}

func (h *Handler) getExchange(r *request) error {
	x, err := r.exchange("exchange")
	if err != nil {
		return err
	}
	return r.replyOne(describeExchange(r.PathValue("vhost"), x))
}

func exchangeDeclare(name string, settings *api.ExchangeSettings) (*broker.ExchangeSpec, error) {
	if err := checkName("the exchange's name", name); err != nil {
		return nil, err
	}
	if settings.Type == "" {
		return nil, badRequest("type must be given: %s", routing.ListTypes("or"))
	}
	arguments, err := toAMQP(settings.Arguments)
	return &broker.ExchangeSpec{
		Name: name, Type: settings.Type, Durable: settings.Durable,
		AutoDelete: settings.AutoDelete, Internal: settings.Internal, Arguments: arguments,
	}, err
}

func (h *Handler) putExchange(r *request) error {
	var settings api.ExchangeSettings
	if err := r.decode(&settings); err != nil {
		return err
	}
	declare, err := exchangeDeclare(r.exchangeName("exchange"), &settings)
	if err != nil {
		return err
	}
	return r.inSession(func(v *broker.VHost, session *broker.Session) error {
		_, existed := v.Exchange(declare.Name)
		return r.replyPut(!existed, session.DeclareExchange(declare))
	})
}

func (h *Handler) deleteExchange(r *request) error {
	q := r.query()
	ifUnused := q.flag("if-unused")
	if q.err != nil {
		return q.err
	}
	return r.inSession(func(_ *broker.VHost, session *broker.Session) error {
		x, err := r.exchange("exchange")
		if err != nil {
			return err
		}
		return r.replyDone(session.DeleteExchange(x.Name, ifUnused))
	})
}
