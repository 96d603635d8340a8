package faults

import (
	"bytes"
	"errors"
	"maps"
	"slices"
	"testing"
	"testing/synctest"
)

// mutate returns a file with patch XORed in at a position, growing it if need be,
// and then cut short by some bytes. XOR gives an input the same effect under any salt.
func mutate(contents []byte, position uint16, patch []byte, cut uint16) []byte {
	at := int(position) % (len(contents) + 1)
	changed := slices.Concat(contents, make([]byte, max(0, at+len(patch)-len(contents))))
	for i, bits := range patch {
		changed[at+i] ^= bits
	}
	return changed[:len(changed)-int(cut)%(len(changed)+1)]
}

// FuzzOpen changes one or two files of a folder. With two, messages and even queues
// may be lost, but what is delivered is still right.
func FuzzOpen(f *testing.F) {
	const maxFiles = 24
	samples := make([]*sample, len(endings))
	for i := range samples {
		for file := range uint8(maxFiles) {
			f.Add(uint8(i), file, file+uint8(i), uint16(file)*23, []byte{0x40, 0, file}, uint16(i)*100)
		}
	}
	f.Fuzz(func(t *testing.T, ending, file, otherFile uint8, position uint16, patch []byte, cut uint16) {
		i := int(ending) % len(samples)
		if samples[i] == nil {
			samples[i] = sharedSample(t, endings[i])
		}
		s := samples[i]
		if len(s.files) > maxFiles {
			t.Fatalf("the seeds reach only %d of %d files", maxFiles, len(s.files))
		}
		synctest.Test(t, func(t *testing.T) {
			r, paths, changed := s.rig(t), s.files.paths(), maps.Clone(s.files)
			hit := slices.Compact([]string{paths[int(file)%len(paths)], paths[int(otherFile)%len(paths)]})
			for _, name := range hit {
				changed[name] = mutate(s.files[name], position, patch, cut)
				r.writeFile(name, changed[name])
			}
			_, err := r.check()
			if errors.Is(err, errNewerFormat) && !bytes.Equal(changed[dataDir+"/FORMAT"], s.files[dataDir+"/FORMAT"]) {
				return
			}
			r.must(err)
			r.boot()
			for _, spec := range sampleQueues {
				r.must(r.node.declare(spec))
				got := r.read(subscription{queue: spec.name})
				before := slices.DeleteFunc(slices.Clone(s.held[spec.name]), func(d delivery) bool { return !slices.Contains(got, d) })
				if !slices.Equal(got, before) {
					t.Errorf("%s held %v and now holds %v", spec.name, s.held[spec.name], got)
				}
				if spared := s.spared(spec.name, changed); len(hit) == 1 && !slices.Equal(idsOf(got), spared) {
					t.Errorf("%s holds %v, and the batches of %v were not hit", spec.name, idsOf(got), spared)
				}
				r.read(subscription{queue: spec.name, filter: filterValues[1], start: "1h"})
				fresh := r.publish(spec.name, 1, 20)
				if resumed := idsOf(r.read(subscription{queue: spec.name, tag: sampleTag})); !slices.Contains(resumed, fresh[0]) {
					t.Errorf("%s: the tag gets %v, and not the new message", spec.name, resumed)
				}
			}
			r.stop()
		})
	})
}
