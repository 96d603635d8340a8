package convert

import (
	"encoding/json"

	"runnel/amqp"
	"runnel/internal/api"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/settings"
	"runnel/internal/units"
)

func DescribeRetention(retention *settings.Retention) api.Retention {
	described := api.Retention{RetainFor: retention.RetainFor, KeepLast: retention.KeepLast}
	if retention.MaxAge > 0 {
		described.MaxAge = new(units.FormatAge(retention.MaxAge))
	}
	if retention.MaxLength > 0 {
		described.MaxLength = new(retention.MaxLength)
	}
	if retention.MaxLengthBytes > 0 {
		described.MaxLengthBytes = new(retention.MaxLengthBytes)
	}
	return described
}

// RetentionChanges refuses a field that it does not know, since a misspelt limit would fill the disk.
func RetentionChanges(fields map[string]json.RawMessage) (amqp.Table, error) {
	var change api.RetentionChange
	if err := DecodeJSON(MustMarshal(fields), &change); err != nil {
		return nil, errs.Invalid.Errorf("the request's body: %v", err)
	}
	var changes amqp.Table
	set := func(field, argument string, limited bool, value func() amqp.Value) {
		if given := fields[field]; given != nil && limited {
			changes = changes.With(argument, value())
		} else if given != nil {
			changes = changes.With(argument, amqp.Void())
		}
		delete(fields, field)
	}
	set("max_age", settings.ArgMaxAge, change.MaxAge != nil && *change.MaxAge != "", func() amqp.Value { return amqp.String(*change.MaxAge) })
	set("max_length", settings.ArgMaxLength, change.MaxLength != nil && *change.MaxLength != 0, func() amqp.Value { return amqp.Int64(*change.MaxLength) })
	set("max_length_bytes", settings.ArgMaxLengthBytes, change.MaxLengthBytes != nil && *change.MaxLengthBytes != 0,
		func() amqp.Value { return amqp.Int64(*change.MaxLengthBytes) })
	set("retain_for", settings.ArgRetainFor, len(change.RetainFor) > 0, func() amqp.Value {
		var names amqp.Array
		for _, name := range change.RetainFor {
			names = names.With(amqp.String(name))
		}
		return amqp.ArrayValue(names)
	})
	set("keep_last", settings.ArgKeepLast, change.KeepLast != nil && *change.KeepLast, func() amqp.Value { return amqp.Bool(true) })
	const accepted = "max_age, max_length, max_length_bytes, retain_for or keep_last"
	for unknown := range fields {
		return nil, errs.Invalid.Errorf("%.40q is not a limit; give %s", unknown, accepted)
	}
	if len(changes) == 0 {
		return nil, errs.Invalid.Errorf("there is nothing to change; give %s", accepted)
	}
	return changes, nil
}
