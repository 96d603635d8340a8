package amqp_test

import (
	"errors"
	"fmt"
	"log"
	"slices"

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

// Frames are cut from a buffer that a socket fills in pieces of any size.
func ExampleParseFrame() {
	wire := (&amqp.QueueDeclare{Queue: "jobs", Durable: true}).Append(nil, 1)
	wire = (&amqp.BasicQos{PrefetchCount: 10}).Append(wire, 1)

	var buffer []byte
	for piece := range slices.Chunk(wire, 5) {
		buffer = append(buffer, piece...)
		for {
			frame, size, err := amqp.ParseFrame(buffer, amqp.MinFrameMax)
			if errors.Is(err, amqp.ErrIncomplete) {
				break
			}
			if err != nil {
				log.Fatal(err)
			}
			switch method, err := amqp.DecodeMethod(frame.Payload); method := method.(type) {
			case nil:
				log.Fatal(err)
			case *amqp.QueueDeclare:
				fmt.Println("declare", method.Queue)
			default:
				fmt.Println(method.ID())
			}
			buffer = buffer[size:]
		}
	}
	// Output:
	// declare jobs
	// basic.qos
}

func ExampleTable() {
	arguments := amqp.Table{}.
		With("x-queue-type", amqp.String("stream")).
		With("x-max-length", amqp.Int32(1000))

	limit, _ := arguments.Lookup("x-max-length")
	fmt.Println(limit.Int())
	for name, value := range arguments.All() {
		fmt.Printf("%s = %v\n", name, value)
	}
	// Output:
	// 1000 true
	// x-queue-type = "stream"
	// x-max-length = 1000
}
