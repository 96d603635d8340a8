package replica

import (
	"bytes"
	"cmp"
	"crypto/rand"
	"encoding/json"
	"errors"
	"fmt"
	"strings"

	"runnel/internal/broker"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
)

// identityKey is the one definition that is never copied.
const identityKey = definitions.SettingPrefix + "replica"

// Identity is a data folder's place in its cluster. It is zero for a folder that never replicated.
type Identity struct {
	// Node is random, so that a wiped node is a new one.
	Node    string `json:"node"`
	Cluster string `json:"cluster,omitempty"`
	// Epoch rises whenever another node begins to lead.
	Epoch uint64 `json:"epoch,omitempty"`
	// Following says that the folder has been a copy since it last led.
	Following bool `json:"following,omitempty"`
	// Whole says that it led or was in sync when it was last used, and was not catching up.
	Whole bool `json:"whole,omitempty"`
	// Since is the epoch from which a leader's folder has had all that was written, so
	// that a node of that epoch or a later one holds nothing that a failover gave up.
	Since uint64 `json:"since,omitempty"`
	// Copied is the epoch that a follower's data is of, while it is not Whole.
	Copied uint64 `json:"copied,omitempty"`
	// Sequence is the number of the leader's last change to a follower's definitions.
	Sequence uint64 `json:"sequence,omitempty"`
	// Elected says that etcd decides who leads.
	Elected bool `json:"elected,omitempty"`
	// Promoted makes it lead although the config says to follow PromotedOver.
	// That address is empty until the node has seen its config.
	Promoted     bool   `json:"promoted,omitempty"`
	PromotedOver string `json:"promoted_over,omitempty"`
}

// NewID returns an ID for a node or a cluster.
func NewID() string { return rand.Text() }

// AsLeader returns the identity of the folder once it leads without an election.
func (id Identity) AsLeader() Identity {
	if id.Following || id.Epoch == 0 {
		id.Epoch, id.Since = id.Epoch+1, 0
	}
	return Identity{
		Node: cmp.Or(id.Node, NewID()), Cluster: cmp.Or(id.Cluster, NewID()), Epoch: id.Epoch, Since: cmp.Or(id.Since, id.Epoch), Whole: true,
	}
}

// dataEpoch returns the latest epoch in which the folder led or was in sync.
func (id Identity) dataEpoch() uint64 {
	if id.Following && !id.Whole {
		return id.Copied
	}
	return id.Epoch
}

func decodeIdentity(value []byte) (id Identity, err error) {
	if value != nil && json.Unmarshal(value, &id) != nil {
		return Identity{}, fmt.Errorf("the definition %q cannot be understood", identityKey)
	}
	return id, nil
}

func (id Identity) encode() []byte {
	encoded, _ := json.Marshal(id) // strings, numbers and booleans cannot fail
	return encoded
}

// IdentityOf returns the identity of an open broker's folder.
func IdentityOf(b *broker.Broker) (Identity, error) { return decodeIdentity(b.Setting(identityKey)) }

// Store makes it the identity of an open broker's folder, unless it is already.
func (id Identity) Store(b *broker.Broker) error {
	if bytes.Equal(b.Setting(identityKey), id.encode()) {
		return nil
	}
	return b.PutSetting(identityKey, id.encode())
}

// FolderState is what a data folder that is not in use says of itself.
type FolderState struct {
	Identity
	// Empty says that it holds nothing that following would wipe.
	Empty bool

	dir         string
	layout      datadir.Folder
	definitions *definitions.Store
	trusted     bool
	// undefined says that it has no definitions but settings.
	undefined bool
}

// Inspect reads a folder whose lock the caller holds. It writes nothing.
func Inspect(fsys vfs.FS, dir string) (*FolderState, error) {
	layout := datadir.New(fsys, dir)
	if _, err := layout.ReadMarker(); err != nil {
		return nil, err
	}
	store, report, err := definitions.Open(fsys, dir)
	if err != nil {
		return nil, err
	}
	queues, err := layout.QueueIDs()
	if err != nil {
		return nil, err
	}
	s := &FolderState{undefined: true, dir: dir, layout: layout, definitions: store, trusted: report.Trusted}
	for key := range store.All() {
		s.undefined = s.undefined && strings.HasPrefix(key, definitions.SettingPrefix)
	}
	s.Empty = s.undefined && len(queues) == 0 && !layout.HasForeignClock()
	s.Identity, err = decodeIdentity(store.Get(identityKey))
	return s, err
}

// leaderSequence returns how far the definitions have got, in a leader's numbers.
func (s *FolderState) leaderSequence() uint64 {
	if s.Following {
		return s.Sequence
	}
	return s.definitions.Sequence()
}

// MayLead returns why making the folder the leader needs force, or nil.
func (s *FolderState) MayLead() error {
	if !s.Whole && (s.Following || s.Cluster == "") {
		return errors.New("this node has not caught up with its leader, so it may lack confirmed messages; promote it with --force to lead all the same")
	}
	return nil
}

// Promote has the folder lead from its next start on.
func (s *FolderState) Promote() error {
	// Writing would make them look sound, and the next start take lost queues for deleted ones.
	if !s.trusted {
		return errors.New("the definitions are damaged; start the node without replication.follow, which mends them and leads")
	}
	s.Promoted, s.PromotedOver = true, ""
	return s.definitions.Put(identityKey, s.encode())
}

// mayFollow returns why following a leader would wipe what must be kept, or nil.
func (s *FolderState) mayFollow(leader greeting) error {
	const remedy = "; to follow all the same, stop this node and move its data folder away"
	switch {
	case s.Cluster == "" && !s.Empty:
		return errors.New("the data folder has its own data, and is no copy of the leader's" + remedy)
	case s.Cluster != "" && s.Cluster != leader.Cluster:
		return errors.New("the data folder belongs to another cluster, or the leader has lost its own" + remedy)
	case s.Epoch > leader.Epoch:
		return fmt.Errorf("the data folder is from epoch %d, which is newer than the leader's %d: it is %s that should follow%s",
			s.Epoch, leader.Epoch, leader.Name, remedy)
	case s.Node == leader.Node:
		return errors.New("the data folder is a file copy of the leader's, or the leader is this very node" + remedy)
	case s.Cluster != "" && s.Epoch == leader.Epoch && !s.Following:
		return fmt.Errorf("this node and %s were both promoted to epoch %d, so each may hold newer data than the other%s", leader.Name, s.Epoch, remedy)
	}
	return nil
}
