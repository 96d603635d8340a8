package wills

import (
	"encoding/binary"

	"runnel/internal/broker/mqttstore/journal"
	"runnel/internal/order"
	"runnel/internal/storage/seglog"
)

func (w *will) record() seglog.Record {
	r := w.endRecord()
	r.Body = journal.Changes(nil).With(journal.OpBegin, int64(w.producer), w.delayMillis, w.leftAt).
		WithText(w.clientID).WithText(w.user).WithText(string(w.key)).WithText(string(w.header)).WithText(string(w.body))
	return r
}

func (w *will) endRecord() seglog.Record {
	return seglog.Record{Exchange: journal.KindWill, Key: binary.LittleEndian.AppendUint64(nil, uint64(w.number)), Body: []byte{byte(journal.OpEnd)}}
}

// Recovered is the wills in a journal, as far as that has been read.
type Recovered map[int64]*will

// Apply takes the next record of the will with that number.
func (r Recovered) Apply(number int64, d *journal.Decoder) {
	switch journal.Op(d.Number()) {
	case journal.OpBegin:
		r[number] = &will{
			number: number, producer: uint64(d.Number()), delayMillis: d.Number(), leftAt: d.Number(),
			clientID: d.Text(), user: d.Text(), key: []byte(d.Text()), header: []byte(d.Text()), body: []byte(d.Text()),
		}
	case journal.OpEnd:
		delete(r, number)
	default:
		d.Fail()
	}
}

// Install takes them over, before Start. What was stored is never refused for want of memory.
func (set *Set) Install(wills Recovered) {
	for _, number := range order.Keys(wills) {
		w := wills[number]
		if earlier := set.byClient[w.clientID]; earlier != nil {
			set.unlist(earlier)
			set.sending = append(set.sending, earlier)
		}
		w.askedMillis, set.byClient[w.clientID], set.waiting[w] = w.delayMillis, w, struct{}{}
		set.env.Shares.State.Add(w.cost())
	}
}
