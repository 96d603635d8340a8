package disk

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"

	"runnel/test/harness"
)

// victim is a stopped broker with two streams of several segments. Each message
// is a batch of its own, so damage to one body costs exactly one message.
type victim struct {
	*harness.Audited
	neighbour *harness.Audited
	// segments are those of the first stream, and dir is its folder.
	segments []harness.Segment
	dir      string
}

const (
	victimMessages = 40
	victimBookmark = 25
)

func newVictim(t *testing.T) *victim {
	t.Helper()
	b := harness.StartBroker(t)
	set := b.NewAudited(t, 2, harness.KiB, harness.WithSmallSegments(nil))
	v := &victim{Audited: set[0], neighbour: set[1]}
	for range victimMessages {
		v.PublishOwed(1)
	}
	v.Bookmark("reader", nil, victimBookmark)
	v.segments = b.Segments()
	v.dir = filepath.Dir(v.segments[0].Path)
	v.neighbour.PublishOwed(victimMessages)
	b.Stop()
	b.Crashed = true
	return v
}

// locate finds a message's body on disk.
func (v *victim) locate(number int) (path string, position int) {
	v.T.Helper()
	for _, s := range v.segments {
		contents, err := os.ReadFile(s.Path)
		must(v.T, err)
		if position := bytes.Index(contents, v.Body(number)); position >= 0 {
			return s.Path, position
		}
	}
	v.T.Fatalf("no segment holds message %d", number)
	return "", 0
}

// flipBitIn spoils one message, and returns its body as it now is.
func (v *victim) flipBitIn(number int) []byte {
	v.T.Helper()
	path, position := v.locate(number)
	return harness.FlipBit(v.T, path, position+100)[position:][:v.BodyBytes]
}

func zeroFile(t *testing.T, path string) {
	t.Helper()
	info, err := os.Stat(path)
	must(t, err)
	must(t, os.WriteFile(path, make([]byte, info.Size()), 0o600))
}

// expectLoss expects exactly the messages from first to last to be gone, and no
// offset to be used again.
func (v *victim) expectLoss(first, last int) {
	v.T.Helper()
	for number := first; number <= last; number++ {
		delete(v.Owed, number)
	}
	if kept := v.Audit(); len(kept) != len(v.Owed) {
		v.T.Errorf("got messages %d, want none from %d to %d", kept, first, last)
	}
	if offset := v.OffsetOf[v.Published]; offset <= victimMessages {
		v.T.Errorf("offset %d was given to a second message", offset)
	}
	v.neighbour.Audit()
}

func TestDamagedSegmentCostsOnlyItsOwnMessages(t *testing.T) {
	t.Parallel()
	for name, damage := range map[string]func(v *victim) (firstLost, lastLost int){
		"bit flipped in an old segment": func(v *victim) (int, int) {
			v.flipBitIn(7)
			return 7, 7
		},
		"bit flipped in the newest segment": func(v *victim) (int, int) {
			v.flipBitIn(victimMessages - 2)
			return victimMessages - 2, victimMessages - 2
		},
		"newest segment cut short": func(v *victim) (int, int) {
			path, position := v.locate(victimMessages - 2)
			must(v.T, os.Truncate(path, int64(position)))
			return victimMessages - 2, victimMessages
		},
		"old segment zeroed": func(v *victim) (int, int) {
			zeroFile(v.T, v.segments[0].Path)
			return 1, v.segments[1].FirstOffset - 1
		},
		"old segment missing": func(v *victim) (int, int) {
			must(v.T, os.Remove(v.segments[1].Path))
			return v.segments[1].FirstOffset, v.segments[2].FirstOffset - 1
		},
	} {
		harness.Parallel(t, name, func(t *testing.T) {
			v := newVictim(t)
			b := v.Broker
			first, last := damage(v)
			b.ExpectCheck(1, v.Name+`": DAMAGED`, v.neighbour.Name+`": ok`, fmt.Sprintf(`\.seg.*offsets %d to %d are lost`, first, last))

			b.Start()
			v.expectLoss(first, last)
			b.AwaitLine(t, harness.DamageLine, `"stream":"`+v.Name+`"`, "first_lost_offset"+harness.Logged(first), "last_lost_offset"+harness.Logged(last))
			b.Restart()
			v.expectLoss(first, last)
			b.ExpectNoDamageLogged()
			b.Stop()
			b.ExpectCheck(0)
		})
	}
}

func TestDamagedBytesAreKeptAside(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.Broker.Start()
	spoiled := v.flipBitIn(7) // under a running broker, which has not read it yet
	v.expectLoss(7, 7)
	copies, err := filepath.Glob(filepath.Join(v.dir, "damaged", "*"))
	must(t, err)
	if len(copies) != 1 {
		t.Fatalf("got copies %q, want one", copies)
	}
	contents, err := os.ReadFile(copies[0])
	must(t, err)
	if !bytes.Contains(contents, spoiled) {
		t.Errorf("%s lacks the damaged body", copies[0])
	}
	v.Broker.AwaitLine(t, harness.DamageLine, regexp.QuoteMeta(copies[0]))
}

func TestDamageToAnyOtherFileCostsNoMessage(t *testing.T) {
	t.Parallel()
	flip := func(t *testing.T, path string) { harness.FlipBit(t, path, 19) }
	remove := func(t *testing.T, path string) { must(t, os.Remove(path)) }
	cut := func(t *testing.T, path string) { must(t, os.Truncate(path, 30)) }
	const firstIndex = "00000000000000000001.idx"
	for _, test := range []struct {
		file, how string
		damage    func(t *testing.T, path string)
		resumesAt int
	}{
		{firstIndex, "zeroed", zeroFile, victimBookmark + 1},
		{"manifest", "zeroed", zeroFile, victimBookmark + 1},
		{"manifest", "missing", remove, victimBookmark + 1},
		{"bookmarks", "flipped", flip, victimBookmark + 1},
		{"bookmarks", "zeroed", zeroFile, 1},
		{"definitions.a", "zeroed", zeroFile, victimBookmark + 1},
		{"definitions.b", "cut short", cut, victimBookmark + 1},
		{"FORMAT", "flipped", flip, victimBookmark + 1},
		{"FORMAT", "missing", remove, victimBookmark + 1},
		{"clock", "zeroed", zeroFile, victimBookmark + 1},
	} {
		harness.Parallel(t, test.file+" "+test.how, func(t *testing.T) {
			v := newVictim(t)
			b, mentions := v.Broker, []string{harness.DamageLine, regexp.QuoteMeta(test.file)}
			path := filepath.Join(b.DataDir, test.file)
			if slices.Contains([]string{firstIndex, "manifest", "bookmarks"}, test.file) {
				path, mentions = filepath.Join(v.dir, test.file), append(mentions, `"stream":"`+v.Name+`"`)
			}
			test.damage(t, path)
			b.ExpectCheck(1, "damage: .*"+regexp.QuoteMeta(path))

			b.Start()
			v.expectLoss(1, 0)
			v.ExpectResume("reader", test.resumesAt)
			b.AwaitLine(t, mentions...)
			b.Stop()
			b.ExpectCheck(0)
		})
	}
}

func TestLosingBothDefinitionsKeepsTheQueueFolders(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	b := v.Broker
	zeroFile(t, filepath.Join(b.DataDir, "definitions.a"))
	zeroFile(t, filepath.Join(b.DataDir, "definitions.b"))
	b.ExpectCheck(1, "no definition names")

	b.Start()
	b.Connect(t).ExpectNoQueue(v.Name)
	kept := filepath.Join(b.DataDir, "damaged", "queue-"+filepath.Base(v.dir))
	b.AwaitLine(t, harness.DamageLine, regexp.QuoteMeta(kept))

	// The way back that the manual gives.
	b.DeclareStream(t, v.Name, nil).Publish(1)
	b.Stop()
	fresh := filepath.Dir(b.NewestSegment().Path)
	must(t, os.RemoveAll(fresh))
	must(t, os.Rename(kept, fresh))
	b.Start()
	v.Audit()
	v.ExpectResume("reader", victimBookmark+1)
}
