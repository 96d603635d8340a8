package rest

import (
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

// exchangeName returns an exchange's name from the path.
func exchangeName(r *web.Request, key string) string {
	if name := r.PathValue(key); name != api.DefaultExchange {
		return name
	}
	return ""
}

// findExchange returns an exchange that the path names.
func findExchange(r *web.Request, key string) (broker.ExchangeInfo, error) {
	v, err := r.VHost()
	if err != nil {
		return broker.ExchangeInfo{}, err
	}
	name := exchangeName(r, key)
	x, exists := v.Exchange(name)
	if !exists {
		return x, web.NotFound("no exchange %.255q in vhost %q", name, v.Name())
	}
	return x, nil
}

func listExchanges(r *web.Request) error {
	vhosts, err := r.VHosts()
	if err != nil {
		return err
	}
	var exchanges []api.Exchange
	for _, v := range vhosts {
		for _, x := range v.Exchanges() {
			exchanges = append(exchanges, convert.DescribeExchange(v.Name(), x))
		}
	}
	return web.ReplyList(r, exchanges, func(x *api.Exchange) string { return x.Name }, func(x *api.Exchange) *api.Exchange { return x })
}

func getExchange(r *web.Request) error {
	x, err := findExchange(r, "exchange")
	if err != nil {
		return err
	}
	return r.ReplyOne(convert.DescribeExchange(r.PathValue("vhost"), x))
}

func putExchange(r *web.Request) error {
	var given struct {
		api.ExchangeSettings
		Durable    api.Flag `json:"durable"`
		AutoDelete api.Flag `json:"auto_delete"`
		Internal   api.Flag `json:"internal"`
	}
	if err := r.Decode(&given); err != nil {
		return err
	}
	settings := given.ExchangeSettings
	settings.Durable, settings.AutoDelete, settings.Internal = bool(given.Durable), bool(given.AutoDelete), bool(given.Internal)
	spec, err := convert.ExchangeSpec(exchangeName(r, "exchange"), &settings)
	if err != nil {
		return err
	}
	return r.InSession(func(v *broker.VHost, session *broker.Session) error {
		_, existed := v.Exchange(spec.Name)
		return r.ReplyPut(!existed, session.DeclareExchange(spec))
	})
}

func deleteExchange(r *web.Request) error {
	q := r.Query()
	ifUnused := q.Flag("if-unused")
	if q.Err != nil {
		return q.Err
	}
	return r.InSession(func(_ *broker.VHost, session *broker.Session) error {
		x, err := findExchange(r, "exchange")
		if err != nil {
			return err
		}
		return r.ReplyDone(session.DeleteExchange(x.Name, ifUnused))
	})
}
