package feed

import (
	"iter"

	"runnel/amqp"
)

// maxMarks is how many runs a place names. A stream that knows none of them is another stream.
const maxMarks = 16

// Place is how far a site has got in a stream, with the latest run last.
type Place []Mark

// Mark says that the site has all that it wants of a run before the offset Next.
type Mark struct {
	Run  string `json:"run"`
	Next int64  `json:"next"`
}

// Raise makes a run the latest, and moves its mark forwards.
func (p *Place) Raise(run string, next int64) {
	marks := *p
	at := len(marks) - 1
	for at >= 0 && marks[at].Run != run {
		at--
	}
	if at < 0 && len(marks) < maxMarks {
		*p = append(*p, Mark{run, next})
		return
	}
	if at < 0 {
		at = 0
	} else {
		next = max(next, marks[at].Next)
	}
	copy(marks[at:], marks[at+1:])
	marks[len(marks)-1] = Mark{run, next}
}

// resume returns the offset after all that the place has of a stream with these runs.
// whole says that the stream has all that the site last saw.
func (p Place) resume(ends iter.Seq2[string, int64]) (offset int64, known, whole bool) {
	for run, end := range ends {
		for i, mark := range p {
			if mark.Run == run {
				offset, known = max(offset, min(mark.Next, end)), true
				whole = whole || i == len(p)-1 && mark.Next <= end
			}
		}
	}
	return offset, known, whole
}

// placeAt returns the place of a site that wants nothing before an offset. It names the
// earlier runs too, so that a backup from one of those is not taken for a new stream.
func placeAt(offset int64, ends iter.Seq2[string, int64]) (p Place) {
	for run, end := range ends {
		p.Raise(run, min(offset, end))
		if end >= offset {
			break
		}
	}
	return p
}

func (p Place) value() amqp.Value {
	var table amqp.Table
	for _, mark := range p {
		table = table.With(mark.Run, amqp.Int64(mark.Next))
	}
	return amqp.TableValue(table)
}

// placeOf keeps the last marks of too many.
func placeOf(value amqp.Value) (p Place) {
	table, _ := value.Table()
	for run, next := range table.All() {
		offset, _ := next.Int()
		p.Raise(string(run), offset)
	}
	return p
}
