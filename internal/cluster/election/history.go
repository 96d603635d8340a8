package election

import (
	"bytes"
	"encoding/json"
	"errors"
	"io/fs"
	"slices"

	"runnel/internal/storage/vfs"
)

const (
	// maxTerms are listed. A folder that is older than all of them is taken on trust.
	maxTerms        = 32
	maxHistoryBytes = 1 << 20
)

// pastTerm is a term, as far as it got.
type pastTerm struct {
	Epoch uint64 `json:"epoch"`
	// Node led it. It is "" for an epoch from before the cluster used etcd.
	Node string `json:"node"`
	Name string `json:"name"`
	// Changes counts the writes of the in-sync set.
	Changes uint64 `json:"changes"`
}

// history has rising epochs.
type history []pastTerm

func (h history) valid() bool {
	for i, term := range h {
		if term.Epoch > maxEpoch || (i > 0 && term.Epoch <= h[i-1].Epoch) {
			return false
		}
	}
	return len(h) > 0
}

// last is the zero term if there is none.
func (h history) last() pastTerm {
	if len(h) == 0 {
		return pastTerm{}
	}
	return h[len(h)-1]
}

func (h history) find(epoch uint64) (pastTerm, bool) {
	i := slices.IndexFunc(h, func(term pastTerm) bool { return term.Epoch == epoch })
	if i < 0 {
		return pastTerm{}, false
	}
	return h[i], true
}

// with returns a copy that ends in term.
func (h history) with(term pastTerm) history {
	return append(slices.Clone(h[max(0, len(h)+1-maxTerms):]), term)
}

// upTo returns a copy that ends in a term of that epoch.
func (h history) upTo(epoch uint64) history {
	term, _ := h.find(epoch)
	term.Epoch = epoch
	return slices.DeleteFunc(slices.Clone(h), func(t pastTerm) bool { return t.Epoch >= epoch }).with(term)
}

// savedHistory is the content of Options.HistoryFile: the terms that this node last saw in etcd.
type savedHistory struct {
	Cluster string  `json:"cluster"`
	Terms   history `json:"terms"`
}

// loadHistory reads the file. Without it only the numbers of epochs can be compared.
func (e *Elector) loadHistory() {
	data, err := vfs.ReadFile(vfs.OS{}, e.options.HistoryFile, maxHistoryBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return
	}
	var m savedHistory
	if err == nil {
		err = json.Unmarshal(data, &m)
	}
	if err == nil && !m.Terms.valid() {
		err = errors.New("it lists no terms in order")
	}
	if err != nil {
		e.options.Logger.Warn("ignoring the list of past elections", "file", e.options.HistoryFile, "error", err)
		return
	}
	e.savedHistory = m
}

// saveHistory only warns if it fails, since a full disk must not stop an election.
func (e *Elector) saveHistory(r *record) {
	e.savedHistoryMu.Lock()
	defer e.savedHistoryMu.Unlock()
	m := savedHistory{Cluster: r.Cluster, Terms: r.Terms}
	data := encode(m)
	if bytes.Equal(data, encode(e.savedHistory)) {
		return
	}
	e.savedHistory = m
	if err := vfs.WriteAtomic(vfs.OS{}, e.options.HistoryFile, data); err != nil {
		e.options.Logger.Warn("cannot save the list of past elections", "file", e.options.HistoryFile, "error", err)
	}
}

// nodeState adds to a folder what this node remembers of its cluster.
func (e *Elector) nodeState(folder Folder) nodeState {
	e.savedHistoryMu.Lock()
	defer e.savedHistoryMu.Unlock()
	s := nodeState{Folder: folder, node: e.options.NodeID}
	if e.savedHistory.Cluster == folder.ClusterID {
		s.seen = e.savedHistory.Terms
	}
	return s
}
