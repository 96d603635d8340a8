package replica

import (
	"bytes"
	"cmp"
	"crypto/sha256"
	"encoding/binary"
	"encoding/json"
	"errors"
	"io/fs"
	"maps"
	"path/filepath"

	"runnel/internal/storage/vfs"
)

const (
	followersFile     = "followers"
	maxFollowersBytes = 64 << 20
	// anyFollower stands for those of a leader that does not know its followers.
	anyFollower = ""
)

// knownFollowers is what a leader remembers of the nodes that have copied from it.
// It has a file of its own, since it must outlive a loss of the definitions.
type knownFollowers struct {
	Nodes map[string]*knownFollower `json:"nodes"`
	// Blank says that the folder began with no definitions and has had no follower
	// since, so it may be one that has lost everything.
	Blank bool `json:"blank,omitempty"`
	// Floor is where the logs without a trace begin while a follower is away, in the
	// queues up to the ID FloorID.
	Floor   int64  `json:"floor,omitempty"`
	FloorID uint64 `json:"floor_id,omitempty"`
}

type knownFollower struct {
	Name string `json:"name,omitempty"`
	// Awaited says that the leader has started and has yet to compare itself with the node,
	// and Away that it has gone on without.
	Awaited bool `json:"awaited,omitempty"`
	Away    bool `json:"away,omitempty"`
	// Start is set until the node's definitions have been compared.
	Start *baseline `json:"start,omitempty"`
}

// baseline is a leader's definitions as it found them at a start.
type baseline struct {
	Sequence uint64 `json:"sequence"`
	// Damaged says that any key may have been lost.
	Damaged bool `json:"damaged,omitempty"`
	// Digests has that of each value, by that of its key.
	Digests map[uint64]uint64 `json:"digests"`
}

// digest is 0 only for nil.
func digest(data []byte) uint64 {
	if data == nil {
		return 0
	}
	sum := sha256.Sum256(data)
	return binary.LittleEndian.Uint64(sum[:]) | 1
}

func (s *FolderState) baseline() *baseline {
	b := &baseline{Sequence: s.leaderSequence(), Damaged: !s.trusted, Digests: make(map[uint64]uint64)}
	for key, value := range s.definitions.All() {
		b.Digests[digest([]byte(key))] = digest(value)
	}
	return b
}

// readFollowers returns nil if the file is missing.
func readFollowers(fsys vfs.FS, dir string) (*knownFollowers, error) {
	data, err := vfs.ReadFile(fsys, filepath.Join(dir, followersFile), maxFollowersBytes)
	if errors.Is(err, fs.ErrNotExist) {
		return nil, nil
	}
	if err != nil {
		return nil, err
	}
	known := &knownFollowers{}
	if err := json.Unmarshal(data, known); err != nil {
		return nil, err
	}
	if known.Nodes == nil {
		known.Nodes = make(map[string]*knownFollower)
	}
	maps.DeleteFunc(known.Nodes, func(_ string, f *knownFollower) bool { return f == nil })
	return known, nil
}

// write leaves a file alone that would not change.
func (k *knownFollowers) write(fsys vfs.FS, dir string) error {
	data, err := json.Marshal(k)
	if err != nil {
		return err
	}
	path := filepath.Join(dir, followersFile)
	if stored, err := vfs.ReadFile(fsys, path, maxFollowersBytes); err == nil && bytes.Equal(stored, data) {
		return nil
	}
	return vfs.WriteAtomic(fsys, path, data)
}

// hadFollowers may be called on nil.
func (k *knownFollowers) hadFollowers() bool {
	return k != nil && len(k.Nodes) > 0 && k.Nodes[anyFollower] == nil
}

// find takes a node that is new for one that has been away.
func (k *knownFollowers) find(node string) *knownFollower {
	return cmp.Or(k.Nodes[node], k.Nodes[anyFollower], &knownFollower{Away: true})
}

// linked notes that a node has nothing that the leader lacks.
func (k *knownFollowers) linked(node, name string) {
	// A node of the same name has taken the place of one that was wiped. If not, the
	// other is at worst not waited for at the next start.
	_, isKnown := k.Nodes[node]
	maps.DeleteFunc(k.Nodes, func(id string, f *knownFollower) bool {
		return id == anyFollower || !isKnown && (f.Name == name && f.Start == nil || len(k.Nodes) > maxFollowers)
	})
	k.Nodes[node], k.Blank = &knownFollower{Name: name}, false
}

func (k *knownFollowers) any(matches func(*knownFollower) bool) bool {
	for _, f := range k.Nodes {
		if matches(f) {
			return true
		}
	}
	return false
}

func isAwaited(f *knownFollower) bool { return f.Awaited }
func isAway(f *knownFollower) bool    { return f.Away }
