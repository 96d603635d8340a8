package faults

import (
	"bytes"
	"path"
	"strings"
	"testing"
	"testing/synctest"

	"runnel/internal/config"
)

const (
	sampleTag          = "reader"
	sampleAcknowledged = 10
	segmentHeaderBytes = 44
)

var sampleQueues = []queueSpec{{name: "first", segmentBytes: 6 << 10}, {name: "second", segmentBytes: 6 << 10}}

// sample is a small stopped folder with every kind of file, for tests to damage copies of.
type sample struct {
	machine *machine
	files   files
	lastID  int
	// held is what each queue's consumers saw before the broker ended.
	held    survey
	batches []batchPlace
}

// batchPlace says where the messages of one write lie.
type batchPlace struct {
	queue, path string
	from, to    int
	ids         []int
}

// sharedSample is newSample for a test that is in no bubble, unlike its subtests.
func sharedSample(t *testing.T, how ending) (s *sample) {
	synctest.Test(t, func(t *testing.T) { s = newSample(t, how) })
	return s
}

func newSample(t *testing.T, how ending) *sample {
	r := runningRig(t, newMachine(config.SyncAlways), sampleQueues...)
	r.must(r.node.declare(queueSpec{name: "deleted"}))
	r.publish("deleted", 2, 100)
	r.must(r.node.delete("deleted"))

	var writes [][]message
	for i, rounds := range [...]int{14, 7} {
		name := sampleQueues[i].name
		for range rounds {
			messages := r.compose(name, 3, 320)
			r.offer(messages)
			writes = append(writes, messages)
		}
		r.acknowledge(name, sampleTag, sampleAcknowledged)
	}
	r.node.tick()
	s := &sample{lastID: r.lastID, held: survey{}}
	for _, spec := range sampleQueues {
		s.held[spec.name] = r.read(subscription{queue: spec.name})
	}
	how.end(r)
	r.replayCommitLog() // or it would repair what the tests damage
	s.machine, s.files = r.machine, r.files()
	s.locate(writes)
	return s
}

// locate finds batches without parsing them. A write makes one in each segment
// that it reaches, which ends with its last body, and the next starts there.
func (s *sample) locate(writes [][]message) {
	for _, name := range s.files.paths() {
		from := segmentHeaderBytes
		for _, messages := range writes {
			place := batchPlace{queue: messages[0].queue, path: name, from: from}
			for _, m := range messages {
				if at := bytes.Index(s.files[name], m.body()); at >= 0 {
					place.ids, place.to = append(place.ids, m.id), at+m.bodyBytes
				}
			}
			if len(place.ids) > 0 {
				s.batches, from = append(s.batches, place), place.to
			}
		}
	}
}

// rig returns a stopped copy of the machine.
func (s *sample) rig(t testing.TB) *rig {
	r := newRig(t, s.machine.copy())
	r.lastID = s.lastID
	return r
}

// owner returns the queue in whose folder a file is, or "".
func (s *sample) owner(name string) string {
	for _, place := range s.batches {
		if strings.HasPrefix(name, path.Dir(place.path)+"/") {
			return place.queue
		}
	}
	return ""
}

// newestSegment returns the last one in a folder.
func (s *sample) newestSegment(dir string) (newest string) {
	for _, name := range s.files.paths() {
		if path.Dir(name) == dir && path.Ext(name) == ".seg" {
			newest = name
		}
	}
	return newest
}

// spared returns the messages of a queue whose batches are the same in a changed folder.
func (s *sample) spared(queue string, changed files) (ids []int) {
	for _, place := range s.batches {
		now := changed[place.path]
		if place.queue == queue && len(now) >= place.to && bytes.Equal(now[place.from:place.to], s.files[place.path][place.from:place.to]) {
			ids = append(ids, place.ids...)
		}
	}
	return ids
}

// usedBytes leaves out what follows a segment's last batch, and any file's spare room.
func (s *sample) usedBytes(name string) int {
	used := len(bytes.TrimRight(s.files[name], "\x00"))
	for _, place := range s.batches {
		if place.path == name {
			used = place.to
		}
	}
	return used
}
