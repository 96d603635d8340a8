package keylog

// maxReplacements is how many are remembered at least, and half of the most.
const maxReplacements = 2048

// replacements lets snapshots tell what was the newest when they began. Once it has
// forgotten a record, they leave that out, and its key's next record still follows.
type replacements struct {
	// snapshots counts those being read, and end is where the latest ends.
	snapshots int
	end       int64
	// recent and older map a record's offset to that of the one that replaced it.
	recent, older map[int64]int64
	// lapses counts the times that a record may have been lost to those snapshots.
	lapses int
}

func (r *replacements) join(end int64) { r.snapshots, r.end = r.snapshots+1, end }

func (r *replacements) leave() {
	r.snapshots--
	if r.snapshots == 0 {
		*r = replacements{}
	}
}

func (r *replacements) forget() { r.recent, r.older = nil, nil }

func (r *replacements) note(old, replacement int64) {
	if old >= r.end {
		return
	}
	if r.recent == nil || len(r.recent) == maxReplacements {
		if r.older != nil {
			r.lapses++
		}
		r.older, r.recent = r.recent, make(map[int64]int64)
	}
	r.recent[old] = replacement
}

// noteCompaction is for one that leaves out the records that have been replaced.
func (r *replacements) noteCompaction() {
	if r.recent != nil {
		r.lapses++
	}
}

// by returns 0 if it knows of none.
func (r *replacements) by(offset int64) int64 { return max(r.recent[offset], r.older[offset]) }
