package convert

import (
	"cmp"
	"maps"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/schema"
	"runnel/internal/broker/settings"
)

// RabbitVersion is the RabbitMQ whose API and definitions these follow. Tools refuse to work without one.
const RabbitVersion = "4.0.0"

func QueueSpec(name string, resolved *api.QueueSettings) (*schema.QueueSpec, error) {
	if name == "" {
		return nil, errs.Invalid.Errorf("the queue has no name")
	}
	if err := CheckName("the queue's name", name); err != nil {
		return nil, err
	}
	table := api.Table{}
	maps.Copy(table, resolved.Arguments)
	// As in RabbitMQ, the argument wins.
	if table[settings.ArgQueueType] == nil && !IsClassic(resolved.Type) {
		table[settings.ArgQueueType] = resolved.Type
	}
	queueType, _ := table[settings.ArgQueueType].(string)
	spec := &schema.QueueSpec{Name: name, Durable: !IsClassic(queueType), AutoDelete: resolved.AutoDelete, Classic: resolved.Type == settings.TypeClassic}
	if resolved.Durable != nil {
		spec.Durable = *resolved.Durable
	}
	var err error
	spec.Arguments, err = TableToAMQP(table)
	return spec, err
}

// IsClassic knows that RabbitMQ writes "undefined" for a type that was never chosen.
func IsClassic(queueType string) bool {
	return queueType == "" || queueType == "classic" || queueType == "undefined"
}

// DefaultQueueType returns one as the broker keeps it.
func DefaultQueueType(given string) string {
	// Some versions of RabbitMQ write the name of the type's module.
	given = strings.TrimSuffix(strings.TrimPrefix(given, "rabbit_"), "_queue")
	if IsClassic(given) {
		return ""
	}
	return given
}

func ExchangeSpec(name string, resolved *api.ExchangeSettings) (*schema.ExchangeSpec, error) {
	if err := CheckName("the exchange's name", name); err != nil {
		return nil, err
	}
	if resolved.Type == "" {
		return nil, errs.Invalid.Errorf("type must be given: %s", schema.ListExchangeTypes("or"))
	}
	arguments, err := TableToAMQP(resolved.Arguments)
	return &schema.ExchangeSpec{
		Name: name, Type: resolved.Type, Durable: resolved.Durable,
		AutoDelete: resolved.AutoDelete, Internal: resolved.Internal, Arguments: arguments,
	}, err
}

func DescribeExchange(vhost string, x broker.ExchangeInfo) api.Exchange {
	var delayed *int64
	if x.Delays {
		delayed = &x.Delayed
	}
	return api.Exchange{
		Delayed: delayed, DelayedHeld: x.DelayedHeld,
		Name: x.Name, VHost: vhost, Type: x.Type, Durable: x.Durable, AutoDelete: x.AutoDelete, Internal: x.Internal,
		Arguments: TableToJSON(x.Arguments), AppliedPolicies: AppliedPolicies(x.Policies),
	}
}

func VHostSettings(v *broker.VHost) api.VHostSettings {
	info := v.Info()
	return api.VHostSettings{Description: info.Description, Tags: info.Tags, DefaultQueueType: cmp.Or(info.DefaultQueueType, settings.TypeClassic)}
}
