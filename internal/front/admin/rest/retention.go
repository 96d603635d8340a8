package rest

import (
	"encoding/json"

	"runnel/internal/broker/access"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

func getRetention(r *web.Request) error {
	q, err := findStream(r)
	if err != nil {
		return err
	}
	return r.Reply(convert.DescribeRetention(new(q.Info().Retention)))
}

func patchRetention(r *web.Request) error {
	var fields map[string]json.RawMessage
	if err := r.Decode(&fields); err != nil {
		return err
	}
	changes, err := convert.RetentionChanges(fields)
	if err != nil {
		return err
	}
	q, err := queueFor(r, access.Configure)
	if err == nil {
		err = q.ChangeRetention(changes)
	}
	if err != nil {
		return err
	}
	return getRetention(r)
}
