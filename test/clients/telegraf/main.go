// Command telegraf scrapes the URL in its argument once with Telegraf's RabbitMQ input, in its default
// settings, and prints each field as "measurement[/queue].field=value". It is a module of its own, to keep
// Telegraf's dependencies out of runnel's, and builds in a fraction of the whole agent's time.
package main

import (
	"fmt"
	"log"
	"os"
	"time"

	"github.com/influxdata/telegraf"
	"github.com/influxdata/telegraf/plugins/inputs"
	"github.com/influxdata/telegraf/plugins/inputs/rabbitmq"
)

type printer struct{ telegraf.Accumulator }

func (printer) AddError(err error) { log.Fatal(err) }

func (printer) AddFields(measurement string, fields map[string]any, tags map[string]string, _ ...time.Time) {
	if queue := tags["queue"]; queue != "" {
		measurement += "/" + queue
	}
	for name, value := range fields {
		fmt.Printf("%s.%s=%v\n", measurement, name, value)
	}
}

type quiet struct{ telegraf.Logger }

func (quiet) Debugf(string, ...any) {}

func main() {
	input := inputs.Inputs["rabbitmq"]().(*rabbitmq.RabbitMQ)
	input.URL, input.Log = os.Args[1], quiet{}
	if err := input.Init(); err != nil {
		log.Fatal(err)
	}
	if err := input.Gather(printer{}); err != nil {
		log.Fatal(err)
	}
}
