package amqp_test

import (
	"fmt"
	"log"

	"runnel/amqp"
)

// A message is three frames. This encodes one and decodes it again.
func Example() {
	const channel = 1
	body := []byte("21.5")
	publish := amqp.BasicPublish{RoutingKey: []byte("readings")}
	properties := amqp.BasicProperties{Headers: amqp.Table{}.With("site", amqp.String("north"))}
	header := amqp.ContentHeader{BodySize: uint64(len(body)), Properties: properties.Append(nil)}

	wire := publish.Append(nil, channel)
	wire = header.Append(wire, channel)
	wire = amqp.AppendBody(wire, channel, body, amqp.MinFrameMax)

	for len(wire) > 0 {
		frame, size, err := amqp.ParseFrame(wire, amqp.MinFrameMax)
		if err != nil {
			log.Fatal(err) // on a socket, ErrIncomplete means: read more
		}
		wire = wire[size:]

		switch frame.Type {
		case amqp.FrameMethod:
			var method amqp.BasicPublish
			if err := method.Decode(frame.Payload); err != nil {
				log.Fatal(err)
			}
			fmt.Printf("%v to %s\n", method.ID(), method.RoutingKey)
		case amqp.FrameHeader:
			var header amqp.ContentHeader
			if err := header.Decode(frame.Payload); err != nil {
				log.Fatal(err)
			}
			site, _ := header.Properties.Headers().Lookup("site")
			fmt.Println(header.BodySize, "bytes from", site)
		case amqp.FrameBody:
			fmt.Printf("%s\n", frame.Payload)
		}
	}
	// Output:
	// basic.publish to readings
	// 4 bytes from "north"
	// 21.5
}
