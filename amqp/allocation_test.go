package amqp

import (
	"errors"
	"testing"
)

func TestMessagePathAllocatesNothing(t *testing.T) {
	properties := allProperties.Append(nil)
	name, body := []byte("readings"), make([]byte, 2*MinFrameMax)
	buf, scratch := make([]byte, 0, 4*MinFrameMax), make([]byte, 0, MinFrameMax)

	encode := func() {
		buf = (&BasicPublish{Exchange: name, RoutingKey: name, Mandatory: true}).Append(buf[:0], 1)
		buf = (&BasicDeliver{ConsumerTag: name, DeliveryTag: 9, RoutingKey: name}).Append(buf, 1)
		scratch, _ = properties.AppendWithHeader(scratch[:0], "x-stream-offset", Int64(int64(len(buf))))
		buf = (&ContentHeader{BodySize: uint64(len(body)), Properties: scratch}).Append(buf, 1)
		buf = AppendBody(buf, 1, body, MinFrameMax)
		buf = (&BasicAck{DeliveryTag: 9, Multiple: true}).Append(buf, 1)
	}
	if allocations := testing.AllocsPerRun(100, encode); allocations != 0 {
		t.Errorf("encoding allocates %v times", allocations)
	}

	decode := func() {
		for rest := buf; ; {
			f, size, err := ParseFrame(rest, MinFrameMax)
			if errors.Is(err, ErrIncomplete) {
				return
			}
			if err == nil {
				err = decodeMessageFrame(f)
			}
			if err != nil {
				t.Fatal(err)
			}
			rest = rest[size:]
		}
	}
	if allocations := testing.AllocsPerRun(100, decode); allocations != 0 {
		t.Errorf("decoding allocates %v times", allocations)
	}
}

func decodeMessageFrame(f Frame) error {
	switch {
	case f.Type == FrameBody:
		return nil
	case f.Type == FrameHeader:
		var header ContentHeader
		if err := header.Decode(f.Payload); err != nil {
			return err
		}
		if _, ok := header.Properties.Headers().Lookup("x-stream-offset"); !ok {
			return errors.New("no offset")
		}
		return header.Properties.Validate()
	case f.MethodID() == IDBasicPublish:
		return new(BasicPublish).Decode(f.Payload)
	case f.MethodID() == IDBasicDeliver:
		return new(BasicDeliver).Decode(f.Payload)
	default:
		return new(BasicAck).Decode(f.Payload)
	}
}
