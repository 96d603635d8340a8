package election

import (
	"archive/zip"
	"io/fs"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"runnel/internal/cluster/etcd"
)

func TestDecisions(t *testing.T) {
	terms := history{{Epoch: 2}, {Epoch: 3, Node: "a"}, {Epoch: 5, Node: "b", Changes: 2}}
	stored := &record{Format: recordFormat, Cluster: "ours", Terms: terms, InSync: []member{{"b", 5}, {"c", 5}}}
	leaderless, led := view{record: stored}, view{record: stored, holder: &holder{Node: "b", Epoch: 5}}
	founding := view{record: &record{Cluster: "ours", Terms: history{{}, {Epoch: 1, Node: "a"}}, InSync: []member{{"a", 0}}}}
	at := func(epoch uint64) Folder { return Folder{ClusterID: "ours", Epoch: epoch} }
	ledAt := func(epoch uint64) Folder { return Folder{ClusterID: "ours", Epoch: epoch, WasLeader: true} }
	for _, c := range []struct {
		name      string
		nodeState nodeState
		view      view
		want      step
		reason    string
	}{
		{"a member", nodeState{at(5), "c", terms}, leaderless, claim, ""},
		{"a member that lost its list", nodeState{at(5), "c", nil}, leaderless, claim, ""},
		{"a member restored from an older copy", nodeState{at(3), "c", nil}, leaderless, wait, "may lack"},
		{"a member emptied but for its ID", nodeState{Folder{Empty: true}, "c", nil}, leaderless, wait, "may lack"},
		{"a member that knows better", nodeState{Folder{ClusterID: "ours", Epoch: 5, CatchingUp: true}, "c", terms}, leaderless, wait, "may lack"},
		{"not a member", nodeState{at(5), "d", terms}, leaderless, wait, "may lack"},
		{"a founder that stopped at once", nodeState{Folder{}, "a", nil}, founding, claim, ""},
		{"an old leader", nodeState{ledAt(3), "a", terms[:2]}, led, follow, ""},
		{"a node from before etcd", nodeState{ledAt(2), "d", nil}, led, follow, ""},
		{"a node older than the list", nodeState{at(1), "d", nil}, led, follow, ""},
		{"an empty folder of another cluster", nodeState{Folder{ClusterID: "theirs", Epoch: 9, Empty: true}, "d", nil}, led, follow, ""},
		{"another cluster", nodeState{Folder{ClusterID: "theirs", Epoch: 5}, "c", nil}, led, wait, "another cluster"},
		{"a single broker's folder", nodeState{Folder{}, "d", nil}, led, wait, "another cluster"},
		{"a newer epoch", nodeState{at(6), "c", nil}, led, wait, "newer than"},
		{"an epoch that etcd skipped", nodeState{at(4), "c", nil}, led, wait, "another course"},
		{"promoted without etcd", nodeState{ledAt(5), "a", terms[:2]}, led, wait, "another course"},
		{"followed another leader of that epoch", nodeState{at(5), "c", history{{Epoch: 5, Node: "x"}}}, leaderless, wait, "another course"},
		{"later than a restored etcd", nodeState{ledAt(6), "c", terms.with(pastTerm{Epoch: 6, Node: "c"})}, leaderless, bootstrap, ""},
		{"the record is missing", nodeState{at(5), "c", terms}, view{holder: led.holder}, wait, "record"},
		{"the record is stale", nodeState{at(3), "c", nil}, view{record: stored, holder: &holder{Node: "b", Epoch: 6}}, wait, "record"},
	} {
		if got, reason := c.nodeState.decide(c.view, holder{}); got != c.want || !strings.Contains(reason, c.reason) {
			t.Errorf("%s: got step %d, %q", c.name, got, reason)
		}
	}
	if (nodeState{ledAt(3), "a", terms}).mayBootstrap() {
		t.Error("a leader that has seen its successor may found the cluster")
	}
}

func TestListOfTermsIsBounded(t *testing.T) {
	s := nodeState{node: "a"}
	var old *record
	for range 3 * maxTerms {
		next := s.nextRecord(old, "a", "ours", old == nil)
		if !next.Terms.valid() || len(next.Terms) > maxTerms || next.Terms.last().Epoch != s.Epoch+1 {
			t.Fatalf("after epoch %d: %+v", s.Epoch, next.Terms)
		}
		old, s.seen, s.Folder = &next, next.Terms, Folder{ClusterID: "ours", Epoch: s.Epoch + 1, WasLeader: true}
	}
}

func TestDamagedListDoesNotStopANode(t *testing.T) {
	path := filepath.Join(t.TempDir(), "elections")
	for _, content := range []string{"", `{"cluster":"ours","terms":[{"epoch":2}`, `{"cluster":"ours","terms":[{"epoch":2},{"epoch":1}]}`} {
		must(t, os.WriteFile(path, []byte(content), 0o600))
		e, err := New(Options{Etcd: etcd.Settings{Endpoints: []string{"a:1"}}, NodeID: "a", Advertise: "a:1", HistoryFile: path})
		must(t, err)
		if seen := e.nodeState(Folder{ClusterID: "ours"}).seen; seen != nil {
			t.Errorf("%q was read as %+v", content, seen)
		}
	}
}

func TestListInTheFormat1FixtureIsRead(t *testing.T) {
	fixture, err := zip.OpenReader("../../../test/formats/testdata/format-1/copied.zip")
	must(t, err)
	defer fixture.Close()
	content, err := fs.ReadFile(fixture, "elections")
	must(t, err)
	path := filepath.Join(t.TempDir(), "elections")
	must(t, os.WriteFile(path, content, 0o600))
	e, err := New(Options{Etcd: etcd.Settings{Endpoints: []string{"a:1"}}, NodeID: "a", Advertise: "a:1", HistoryFile: path})
	must(t, err)
	want := history{{Epoch: 7, Node: "LEADER", Name: "north", Changes: 2}}
	if seen := e.nodeState(Folder{ClusterID: "CLUSTER"}).seen; !slices.Equal(seen, want) {
		t.Errorf("got %+v, want %+v", seen, want)
	}
}

func FuzzStoredKeys(f *testing.F) {
	s := nodeState{Folder: Folder{ClusterID: "ours", Epoch: 3}, node: "a"}
	f.Add(encode(holder{Node: "b", Epoch: 4}), encode(s.nextRecord(nil, "a", "", true)))
	f.Add([]byte("null"), []byte(`{"format":2}`))
	f.Add([]byte(nil), []byte(`{"format":1,"cluster":"ours","terms":[]}`))
	f.Fuzz(func(t *testing.T, holderValue, recordValue []byte) {
		v, err := parseView(holderValue, recordValue)
		if err != nil {
			return
		}
		next, _ := s.decide(v, holder{})
		if next == follow && (v.record.Cluster != s.ClusterID || v.holder.Epoch < s.Epoch) {
			t.Fatalf("would follow %+v of %+v", v.holder, v.record)
		}
		if epoch := s.nextRecord(v.record, "a", "", true).Terms.last().Epoch; epoch <= s.Epoch {
			t.Fatalf("the next epoch is %d", epoch)
		}
	})
}
