//go:build clients

package clients

import (
	"io"
	"net"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
)

// numbers has each integer type as it is on the wire, with a value that a wrong sign or width would change.
var numbers = []struct{ wire, text string }{
	{"b\xfe", "-2"}, {"B\xfe", "254"},
	{"s\xfc\x18", "-1000"}, {"U\xfc\x18", "-1000"}, {"u\x9c\x40", "40000"},
	{"I\xff\xff\x00\x00", "-65536"}, {"i\xff\xff\x00\x00", "4294901760"},
	{"l\xff\xff\xff\x00\x00\x00\x00\x00", "-1099511627776"}, {"L\xff\xff\xff\x00\x00\x00\x00\x00", "-1099511627776"},
	{"L\x00\x00\x01\x00\x00\x00\x00\x00", "1099511627776"},
}

// publishNumbers makes the queue of the numbers job. It sends frames, since no library writes every type.
func publishNumbers(t *testing.T, url, queue string) {
	t.Helper()
	var list amqp.Array
	var texts []string
	for _, number := range numbers {
		list, texts = append(list, number.wire...), append(texts, number.text)
	}
	body := []byte(strings.Join(texts, " "))
	properties := amqp.BasicProperties{Headers: amqp.Table{}.With("numbers", amqp.ArrayValue(list))}

	data := []byte(amqp.ProtocolHeader)
	data = (&amqp.ConnectionStartOk{Mechanism: "PLAIN", Response: "\x00guest\x00guest"}).Append(data, 0)
	data = (&amqp.ConnectionTuneOk{}).Append(data, 0)
	data = (&amqp.ConnectionOpen{VirtualHost: "/"}).Append(data, 0)
	data = (&amqp.ChannelOpen{}).Append(data, 1)
	data = (&amqp.QueueDeclare{Queue: queue}).Append(data, 1)
	data = (&amqp.BasicPublish{RoutingKey: []byte(queue)}).Append(data, 1)
	data = (&amqp.ContentHeader{BodySize: uint64(len(body)), Properties: properties.Append(nil)}).Append(data, 1)
	data = amqp.AppendBody(data, 1, body, 0)
	data = (&amqp.ConnectionClose{Code: amqp.ReplySuccess}).Append(data, 0)

	_, address, _ := strings.Cut(url, "@")
	socket, err := net.Dial("tcp", address)
	must(t, err)
	defer socket.Close()
	must(t, socket.SetDeadline(time.Now().Add(maxLifetime())))
	_, err = socket.Write(data)
	must(t, err)
	must(t, socket.(*net.TCPConn).CloseWrite())
	_, err = io.Copy(io.Discard, socket)
	must(t, err)
}
