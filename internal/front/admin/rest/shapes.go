package rest

import (
	"net/http"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// list returns the handler of a list. Only the items that are sent are described.
func list[T, Described any](find func(*web.Request) ([]T, error), nameOf func(*T) string, describe func(*web.Request, *T) Described) web.HandlerFunc {
	return func(r *web.Request) error {
		items, err := find(r)
		if err != nil {
			return err
		}
		return web.ReplyList(r, items, nameOf, func(item *T) Described { return describe(r, item) })
	}
}

// one returns the handler of a single thing.
func one[T, Described any](find func(*web.Request) (T, error), describe func(*web.Request, *T) Described) web.HandlerFunc {
	return func(r *web.Request) error {
		item, err := find(r)
		if err != nil {
			return err
		}
		return r.ReplyOne(describe(r, &item))
	}
}

// first narrows a look-up that gives at least one item, or else an error.
func first[T any](find func(*web.Request) ([]T, error)) func(*web.Request) (T, error) {
	return func(r *web.Request) (item T, err error) {
		items, err := find(r)
		if err != nil {
			return item, err
		}
		return items[0], nil
	}
}

// plain adapts a description that is the same for every request.
func plain[T, Described any](describe func(*T) Described) func(*web.Request, *T) Described {
	return func(_ *web.Request, item *T) Described { return describe(item) }
}

// asIs is for items that are described already.
func asIs[T any](_ *web.Request, item *T) *T { return item }

// asRabbitMQ words the absence of one thing as RabbitMQ does, since its clients compare the whole error.
func asRabbitMQ(get web.HandlerFunc) web.HandlerFunc {
	return func(r *web.Request) error {
		err := get(r)
		if err == nil || r.OnSocket {
			return err
		}
		if explained := web.Explain(err); explained.Status == http.StatusNotFound {
			return &api.Error{Status: http.StatusNotFound, Kind: "Object Not Found", Reason: "Not Found", Detail: explained.Reason}
		}
		return err
	}
}
