package convert

import (
	"math"
	"testing"

	"runnel/amqp"
)

func TestValuesThatJSONLacksAreShownAsText(t *testing.T) {
	table := amqp.Table(nil).With("bytes", amqp.String("\xff")).With("nan", amqp.Float64(math.NaN())).
		With("time", amqp.Timestamp(5)).With("huge", amqp.Float64(1e300)).With("time", amqp.Int32(6))
	if got, want := canonical(table), `{"bytes":"base64:/w==","huge":1e+300,"nan":"NaN","time":5}`; got != want {
		t.Errorf("got %s, want %s", got, want)
	}
}
