package definitions

import (
	"bytes"
	"fmt"
	"path/filepath"

	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

var fileNames = [2]string{"definitions.a", "definitions.b"}

// Report is what Open found.
type Report struct {
	// Problems has a line for each damaged copy. What a power cut leaves, a
	// torn tail or a copy that is one change behind, is not a problem.
	Problems []string
	// Trusted means that a copy was read whole and is the newest, so that an
	// absent key really was deleted. It is false when both copies are missing.
	// After Repair the next Open trusts whatever was saved, so act on this first.
	Trusted bool
}

// Open reads both copies in a folder, and never writes. Damage is no error.
func Open(fsys vfs.FS, dir string) (*Store, Report, error) {
	s := &Store{fsys: fsys, dir: dir}
	var views [2]view
	for i, name := range fileNames {
		path := filepath.Join(dir, name)
		file, contents, err := journal.Open(fsys, path)
		if err != nil {
			return nil, Report{}, fmt.Errorf("definitions: %w", err)
		}
		views[i] = replay(contents)
		s.copies[i] = fileCopy{path: path, journal: file, sequence: views[i].sequence}
	}
	s.values = merge(views)
	s.sequence = max(views[0].sequence, views[1].sequence)

	var report Report
	for i, v := range views {
		m, missed := &s.copies[i], v.differencesFrom(s.values)
		m.behind, m.torn = !v.whole() || missed > 0, v.torn
		if problem := v.problem(missed); problem != "" {
			report.Problems = append(report.Problems, m.path+": "+problem)
			m.keepAside = !v.missing
		}
		// A torn tail may be a damaged change, unless the other copy has none.
		if !m.behind && v.sequence == s.sequence && (!v.torn || views[1-i].whole()) {
			report.Trusted = true
		}
	}
	return s, report, nil
}

// view is what one copy says.
type view struct {
	missing, torn, damaged bool

	latest   map[string]entry
	sequence uint64
	// Any key that was present at completeAt is in latest.
	completeAt uint64
}

func replay(contents journal.Contents) view {
	v := view{missing: contents.Missing, torn: contents.Torn, damaged: contents.Damaged, latest: map[string]entry{}}
	var snapshot entry
	var items uint64
	for _, data := range contents.Entries {
		e, ok := decodeEntry(data)
		switch {
		case !ok:
			v.damaged = true
		case e.kind == kindSnapshot:
			snapshot = e
		default:
			v.latest[e.key] = e
			if e.kind == kindItem {
				items++
			}
		}
		v.sequence = max(v.sequence, e.sequence)
	}
	if items == snapshot.count {
		v.completeAt = snapshot.sequence
	}
	return v
}

func (v view) whole() bool { return !v.missing && !v.damaged }

func merge(views [2]view) map[string][]byte {
	values := map[string][]byte{}
	for i, v := range views {
		other := views[1-i]
		for key, e := range v.latest {
			rival, known := other.latest[key]
			superseded := known && rival.sequence > e.sequence
			compactedAway := !known && other.completeAt > e.sequence
			if e.kind != kindDelete && !superseded && !compactedAway {
				values[key] = e.value
			}
		}
	}
	return values
}

// differencesFrom counts the keys about which the copy is wrong.
func (v view) differencesFrom(values map[string][]byte) (count int) {
	for key, value := range values {
		if e, known := v.latest[key]; !known || e.kind == kindDelete || !bytes.Equal(e.value, value) {
			count++
		}
	}
	for key, e := range v.latest {
		if _, present := values[key]; !present && e.kind != kindDelete {
			count++
		}
	}
	return count
}

func (v view) problem(missed int) string {
	switch {
	case v.damaged:
		return fmt.Sprintf("damaged; definitions taken from the other copy: %d", missed)
	case v.missing && missed > 0:
		return fmt.Sprintf("missing; definitions taken from the other copy: %d", missed)
	case missed > 1:
		return fmt.Sprintf("out of date; definitions taken from the other copy: %d", missed)
	}
	return ""
}
