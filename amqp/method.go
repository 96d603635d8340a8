package amqp

import (
	"encoding/binary"
	"fmt"
)

// Method is a pointer to one of the method structs, such as [*BasicPublish].
// Their fields follow the specification, without the reserved ones.
type Method interface {
	// ID says which method this is.
	ID() MethodID

	// Append appends the whole frame to dst. It trusts its tables to be valid.
	Append(dst []byte, channel uint16) []byte

	// Decode sets every field from a method frame's payload, which starts with
	// the ID. Tables are validated and alias the payload; an empty one is nil.
	Decode(payload []byte) error
}

// DecodeMethod decodes a method frame's payload into a new struct of the type
// that it names.
func DecodeMethod(payload []byte) (Method, error) {
	if len(payload) < methodIDBytes {
		return nil, missingIDError(payload)
	}
	id := MethodID(binary.BigEndian.Uint32(payload))
	known, ok := methods[id]
	if !ok {
		return nil, Errorf(NotImplemented, "unknown %v", id)
	}
	m := known.create()
	if err := m.Decode(payload); err != nil {
		return nil, err
	}
	return m, nil
}

// decodeBare checks the payload of a method that has no arguments.
func decodeBare(payload []byte, id MethodID) error {
	r := readMethod(payload)
	return r.finish(id)
}

func missingIDError(payload []byte) error {
	return Errorf(FrameError, "method frame of %d bytes is too short to name a method", len(payload))
}

// MethodID names a method: its class in the upper 16 bits, and its number
// within the class in the lower.
type MethodID uint32

const methodIDBytes = 4

// String returns the specification's name, such as "basic.publish", or
// "method 60.41" for an unknown one.
func (id MethodID) String() string {
	if known, ok := methods[id]; ok {
		return known.name
	}
	return fmt.Sprintf("method %d.%d", uint16(id>>16), uint16(id))
}

// The ID of each method.
const (
	IDConnectionStart          MethodID = 10<<16 | 10
	IDConnectionStartOk        MethodID = 10<<16 | 11
	IDConnectionSecure         MethodID = 10<<16 | 20
	IDConnectionSecureOk       MethodID = 10<<16 | 21
	IDConnectionTune           MethodID = 10<<16 | 30
	IDConnectionTuneOk         MethodID = 10<<16 | 31
	IDConnectionOpen           MethodID = 10<<16 | 40
	IDConnectionOpenOk         MethodID = 10<<16 | 41
	IDConnectionClose          MethodID = 10<<16 | 50
	IDConnectionCloseOk        MethodID = 10<<16 | 51
	IDConnectionBlocked        MethodID = 10<<16 | 60
	IDConnectionUnblocked      MethodID = 10<<16 | 61
	IDConnectionUpdateSecret   MethodID = 10<<16 | 70
	IDConnectionUpdateSecretOk MethodID = 10<<16 | 71

	IDChannelOpen    MethodID = 20<<16 | 10
	IDChannelOpenOk  MethodID = 20<<16 | 11
	IDChannelFlow    MethodID = 20<<16 | 20
	IDChannelFlowOk  MethodID = 20<<16 | 21
	IDChannelClose   MethodID = 20<<16 | 40
	IDChannelCloseOk MethodID = 20<<16 | 41

	IDAccessRequest   MethodID = 30<<16 | 10
	IDAccessRequestOk MethodID = 30<<16 | 11

	IDExchangeDeclare   MethodID = 40<<16 | 10
	IDExchangeDeclareOk MethodID = 40<<16 | 11
	IDExchangeDelete    MethodID = 40<<16 | 20
	IDExchangeDeleteOk  MethodID = 40<<16 | 21
	IDExchangeBind      MethodID = 40<<16 | 30
	IDExchangeBindOk    MethodID = 40<<16 | 31
	IDExchangeUnbind    MethodID = 40<<16 | 40
	IDExchangeUnbindOk  MethodID = 40<<16 | 51

	IDQueueDeclare   MethodID = 50<<16 | 10
	IDQueueDeclareOk MethodID = 50<<16 | 11
	IDQueueBind      MethodID = 50<<16 | 20
	IDQueueBindOk    MethodID = 50<<16 | 21
	IDQueuePurge     MethodID = 50<<16 | 30
	IDQueuePurgeOk   MethodID = 50<<16 | 31
	IDQueueDelete    MethodID = 50<<16 | 40
	IDQueueDeleteOk  MethodID = 50<<16 | 41
	IDQueueUnbind    MethodID = 50<<16 | 50
	IDQueueUnbindOk  MethodID = 50<<16 | 51

	IDBasicQos          MethodID = 60<<16 | 10
	IDBasicQosOk        MethodID = 60<<16 | 11
	IDBasicConsume      MethodID = 60<<16 | 20
	IDBasicConsumeOk    MethodID = 60<<16 | 21
	IDBasicCancel       MethodID = 60<<16 | 30
	IDBasicCancelOk     MethodID = 60<<16 | 31
	IDBasicPublish      MethodID = 60<<16 | 40
	IDBasicReturn       MethodID = 60<<16 | 50
	IDBasicDeliver      MethodID = 60<<16 | 60
	IDBasicGet          MethodID = 60<<16 | 70
	IDBasicGetOk        MethodID = 60<<16 | 71
	IDBasicGetEmpty     MethodID = 60<<16 | 72
	IDBasicAck          MethodID = 60<<16 | 80
	IDBasicReject       MethodID = 60<<16 | 90
	IDBasicRecoverAsync MethodID = 60<<16 | 100
	IDBasicRecover      MethodID = 60<<16 | 110
	IDBasicRecoverOk    MethodID = 60<<16 | 111
	IDBasicNack         MethodID = 60<<16 | 120

	IDConfirmSelect   MethodID = 85<<16 | 10
	IDConfirmSelectOk MethodID = 85<<16 | 11

	IDTxSelect     MethodID = 90<<16 | 10
	IDTxSelectOk   MethodID = 90<<16 | 11
	IDTxCommit     MethodID = 90<<16 | 20
	IDTxCommitOk   MethodID = 90<<16 | 21
	IDTxRollback   MethodID = 90<<16 | 30
	IDTxRollbackOk MethodID = 90<<16 | 31
)

var methods = map[MethodID]struct {
	name   string
	create func() Method
}{
	IDConnectionStart:          {"connection.start", newMethod[ConnectionStart]},
	IDConnectionStartOk:        {"connection.start-ok", newMethod[ConnectionStartOk]},
	IDConnectionSecure:         {"connection.secure", newMethod[ConnectionSecure]},
	IDConnectionSecureOk:       {"connection.secure-ok", newMethod[ConnectionSecureOk]},
	IDConnectionTune:           {"connection.tune", newMethod[ConnectionTune]},
	IDConnectionTuneOk:         {"connection.tune-ok", newMethod[ConnectionTuneOk]},
	IDConnectionOpen:           {"connection.open", newMethod[ConnectionOpen]},
	IDConnectionOpenOk:         {"connection.open-ok", newMethod[ConnectionOpenOk]},
	IDConnectionClose:          {"connection.close", newMethod[ConnectionClose]},
	IDConnectionCloseOk:        {"connection.close-ok", newMethod[ConnectionCloseOk]},
	IDConnectionBlocked:        {"connection.blocked", newMethod[ConnectionBlocked]},
	IDConnectionUnblocked:      {"connection.unblocked", newMethod[ConnectionUnblocked]},
	IDConnectionUpdateSecret:   {"connection.update-secret", newMethod[ConnectionUpdateSecret]},
	IDConnectionUpdateSecretOk: {"connection.update-secret-ok", newMethod[ConnectionUpdateSecretOk]},

	IDChannelOpen:    {"channel.open", newMethod[ChannelOpen]},
	IDChannelOpenOk:  {"channel.open-ok", newMethod[ChannelOpenOk]},
	IDChannelFlow:    {"channel.flow", newMethod[ChannelFlow]},
	IDChannelFlowOk:  {"channel.flow-ok", newMethod[ChannelFlowOk]},
	IDChannelClose:   {"channel.close", newMethod[ChannelClose]},
	IDChannelCloseOk: {"channel.close-ok", newMethod[ChannelCloseOk]},

	IDAccessRequest:   {"access.request", newMethod[AccessRequest]},
	IDAccessRequestOk: {"access.request-ok", newMethod[AccessRequestOk]},

	IDExchangeDeclare:   {"exchange.declare", newMethod[ExchangeDeclare]},
	IDExchangeDeclareOk: {"exchange.declare-ok", newMethod[ExchangeDeclareOk]},
	IDExchangeDelete:    {"exchange.delete", newMethod[ExchangeDelete]},
	IDExchangeDeleteOk:  {"exchange.delete-ok", newMethod[ExchangeDeleteOk]},
	IDExchangeBind:      {"exchange.bind", newMethod[ExchangeBind]},
	IDExchangeBindOk:    {"exchange.bind-ok", newMethod[ExchangeBindOk]},
	IDExchangeUnbind:    {"exchange.unbind", newMethod[ExchangeUnbind]},
	IDExchangeUnbindOk:  {"exchange.unbind-ok", newMethod[ExchangeUnbindOk]},

	IDQueueDeclare:   {"queue.declare", newMethod[QueueDeclare]},
	IDQueueDeclareOk: {"queue.declare-ok", newMethod[QueueDeclareOk]},
	IDQueueBind:      {"queue.bind", newMethod[QueueBind]},
	IDQueueBindOk:    {"queue.bind-ok", newMethod[QueueBindOk]},
	IDQueuePurge:     {"queue.purge", newMethod[QueuePurge]},
	IDQueuePurgeOk:   {"queue.purge-ok", newMethod[QueuePurgeOk]},
	IDQueueDelete:    {"queue.delete", newMethod[QueueDelete]},
	IDQueueDeleteOk:  {"queue.delete-ok", newMethod[QueueDeleteOk]},
	IDQueueUnbind:    {"queue.unbind", newMethod[QueueUnbind]},
	IDQueueUnbindOk:  {"queue.unbind-ok", newMethod[QueueUnbindOk]},

	IDBasicQos:          {"basic.qos", newMethod[BasicQos]},
	IDBasicQosOk:        {"basic.qos-ok", newMethod[BasicQosOk]},
	IDBasicConsume:      {"basic.consume", newMethod[BasicConsume]},
	IDBasicConsumeOk:    {"basic.consume-ok", newMethod[BasicConsumeOk]},
	IDBasicCancel:       {"basic.cancel", newMethod[BasicCancel]},
	IDBasicCancelOk:     {"basic.cancel-ok", newMethod[BasicCancelOk]},
	IDBasicPublish:      {"basic.publish", newMethod[BasicPublish]},
	IDBasicReturn:       {"basic.return", newMethod[BasicReturn]},
	IDBasicDeliver:      {"basic.deliver", newMethod[BasicDeliver]},
	IDBasicGet:          {"basic.get", newMethod[BasicGet]},
	IDBasicGetOk:        {"basic.get-ok", newMethod[BasicGetOk]},
	IDBasicGetEmpty:     {"basic.get-empty", newMethod[BasicGetEmpty]},
	IDBasicAck:          {"basic.ack", newMethod[BasicAck]},
	IDBasicReject:       {"basic.reject", newMethod[BasicReject]},
	IDBasicRecoverAsync: {"basic.recover-async", newMethod[BasicRecoverAsync]},
	IDBasicRecover:      {"basic.recover", newMethod[BasicRecover]},
	IDBasicRecoverOk:    {"basic.recover-ok", newMethod[BasicRecoverOk]},
	IDBasicNack:         {"basic.nack", newMethod[BasicNack]},

	IDConfirmSelect:   {"confirm.select", newMethod[ConfirmSelect]},
	IDConfirmSelectOk: {"confirm.select-ok", newMethod[ConfirmSelectOk]},

	IDTxSelect:     {"tx.select", newMethod[TxSelect]},
	IDTxSelectOk:   {"tx.select-ok", newMethod[TxSelectOk]},
	IDTxCommit:     {"tx.commit", newMethod[TxCommit]},
	IDTxCommitOk:   {"tx.commit-ok", newMethod[TxCommitOk]},
	IDTxRollback:   {"tx.rollback", newMethod[TxRollback]},
	IDTxRollbackOk: {"tx.rollback-ok", newMethod[TxRollbackOk]},
}

func newMethod[M any, P interface {
	*M
	Method
}]() Method {
	return P(new(M))
}
