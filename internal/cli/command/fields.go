package command

import (
	"strings"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/link/client"
)

// Fields reads each NAME=TEXT or NAME:=JSON that a flag gave.
func (c Call) Fields(o Option) (amqp091.Table, error) {
	table := amqp091.Table{}
	for _, pair := range c.Values(o) {
		name, text, ok := strings.Cut(pair, "=")
		name, isJSON := strings.CutSuffix(name, ":")
		if !ok || name == "" {
			return nil, UsageErrorf("%s: bad value %.80q: want NAME=TEXT or NAME:=JSON", o.Flag(), pair)
		}
		if err := CheckName("a name in "+o.Flag(), name); err != nil {
			return nil, err
		}
		table[name] = text
		if isJSON {
			var err error
			if table[name], err = client.ParseField(text); err != nil {
				return nil, UsageErrorf("%s %q: %w", o.Flag(), name, err)
			}
		}
	}
	return table, nil
}

// CheckName refuses what AMQP could not carry.
func CheckName(what, name string) error {
	if len(name) > client.MaxNameBytes {
		return UsageErrorf("%s is %d bytes long; AMQP allows %d", what, len(name), client.MaxNameBytes)
	}
	return nil
}
