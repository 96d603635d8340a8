//go:build clients

package clients

import (
	"io"
	"net"
	"net/url"
	"testing"

	"runnel/amqp"
)

// renameProduct returns the URL of a relay to the broker. It changes the
// product name in connection.start, and no other byte.
func renameProduct(t *testing.T, brokerURL, product string) string {
	t.Helper()
	target, err := url.Parse(brokerURL)
	must(t, err)
	brokerAddress := target.Host
	if target.Port() == "" {
		brokerAddress += ":5672"
	}
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	t.Cleanup(func() { listener.Close() })

	go func() {
		for {
			client, err := listener.Accept()
			if err != nil {
				return
			}
			go relay(client, brokerAddress, product)
		}
	}()
	target.Host = listener.Addr().String()
	return target.String()
}

// relay runs until either side hangs up. Any fault shows as a closed connection.
func relay(client net.Conn, brokerAddress, product string) {
	defer client.Close()
	broker, err := net.Dial("tcp", brokerAddress)
	if err != nil {
		return
	}
	defer broker.Close()
	go func() {
		_, _ = io.Copy(broker, client)
		broker.Close()
	}()

	start, err := readConnectionStart(broker)
	if err != nil {
		return
	}
	properties := amqp.Table(nil).With("product", amqp.String(product))
	for name, value := range start.ServerProperties.All() {
		if string(name) != "product" {
			properties = properties.With(string(name), value)
		}
	}
	start.ServerProperties = properties
	if _, err := client.Write(start.Append(nil, 0)); err == nil {
		_, _ = io.Copy(client, broker)
	}
}

// readConnectionStart cannot read too far: a broker sends nothing more until
// it has the answer.
func readConnectionStart(broker io.Reader) (start amqp.ConnectionStart, err error) {
	buffer := make([]byte, amqp.MinFrameMax)
	for filled := 0; ; {
		n, err := io.ReadAtLeast(broker, buffer[filled:], 1)
		if err != nil {
			return start, err
		}
		filled += n
		if frame, _, err := amqp.ParseFrame(buffer[:filled], len(buffer)); err == nil {
			err = start.Decode(frame.Payload)
			return start, err
		}
	}
}
