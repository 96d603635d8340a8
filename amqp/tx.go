package amqp

// TxSelect makes a channel's publishes and acknowledgements wait for
// [TxCommit].
type TxSelect struct{}

func (*TxSelect) ID() MethodID { return IDTxSelect }

func (m *TxSelect) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxSelect) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// TxSelectOk answers [TxSelect].
type TxSelectOk struct{}

func (*TxSelectOk) ID() MethodID { return IDTxSelectOk }

func (m *TxSelectOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxSelectOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// TxCommit carries out the open transaction and starts the next.
type TxCommit struct{}

func (*TxCommit) ID() MethodID { return IDTxCommit }

func (m *TxCommit) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxCommit) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// TxCommitOk answers [TxCommit].
type TxCommitOk struct{}

func (*TxCommitOk) ID() MethodID { return IDTxCommitOk }

func (m *TxCommitOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxCommitOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// TxRollback discards the open transaction and starts the next.
type TxRollback struct{}

func (*TxRollback) ID() MethodID { return IDTxRollback }

func (m *TxRollback) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxRollback) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }

// TxRollbackOk answers [TxRollback].
type TxRollbackOk struct{}

func (*TxRollbackOk) ID() MethodID { return IDTxRollbackOk }

func (m *TxRollbackOk) Append(dst []byte, channel uint16) []byte {
	return writeMethod(dst, channel, m.ID()).end()
}

func (m *TxRollbackOk) Decode(payload []byte) error { return decodeBare(payload, m.ID()) }
