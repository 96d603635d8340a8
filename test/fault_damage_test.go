package test

import (
	"bytes"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"testing"
)

// victim is a stopped broker with two streams of several segments. Each message
// is a batch of its own, so damage to one body costs exactly one message.
type victim struct {
	*audited
	neighbour *audited
	// segments are those of the first stream, and dir is its folder.
	segments []segment
	dir      string
}

const (
	victimMessages = 40
	victimBookmark = 25
)

func newVictim(t *testing.T) *victim {
	t.Helper()
	b := startBroker(t)
	set := b.newAudited(t, 2, kib, withSmallSegments(nil))
	v := &victim{audited: set[0], neighbour: set[1]}
	for range victimMessages {
		v.publishOwed(1)
	}
	v.bookmark("reader", nil, victimBookmark)
	v.segments = b.segments()
	v.dir = filepath.Dir(v.segments[0].path)
	v.neighbour.publishOwed(victimMessages)
	b.stop()
	b.crashed = true
	return v
}

// locate finds a message's body on disk.
func (v *victim) locate(number int) (path string, position int) {
	v.t.Helper()
	for _, s := range v.segments {
		contents, err := os.ReadFile(s.path)
		must(v.t, err)
		if position := bytes.Index(contents, v.body(number)); position >= 0 {
			return s.path, position
		}
	}
	v.t.Fatalf("no segment holds message %d", number)
	return "", 0
}

// flipBitIn spoils one message, and returns its body as it now is.
func (v *victim) flipBitIn(number int) []byte {
	v.t.Helper()
	path, position := v.locate(number)
	return flipBit(v.t, path, position+100)[position:][:v.bodyBytes]
}

// flipBit returns the file's new contents.
func flipBit(t *testing.T, path string, position int) []byte {
	t.Helper()
	contents, err := os.ReadFile(path)
	must(t, err)
	contents[position] ^= 1
	must(t, os.WriteFile(path, contents, 0o600))
	return contents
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
	v.t.Helper()
	for number := first; number <= last; number++ {
		delete(v.owed, number)
	}
	if kept := v.audit(); len(kept) != len(v.owed) {
		v.t.Errorf("got messages %d, want none from %d to %d", kept, first, last)
	}
	if offset := v.offsetOf[v.published]; offset <= victimMessages {
		v.t.Errorf("offset %d was given to a second message", offset)
	}
	v.neighbour.audit()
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
			must(v.t, os.Truncate(path, int64(position)))
			return victimMessages - 2, victimMessages
		},
		"old segment zeroed": func(v *victim) (int, int) {
			zeroFile(v.t, v.segments[0].path)
			return 1, v.segments[1].firstOffset - 1
		},
		"old segment missing": func(v *victim) (int, int) {
			must(v.t, os.Remove(v.segments[1].path))
			return v.segments[1].firstOffset, v.segments[2].firstOffset - 1
		},
	} {
		parallel(t, name, func(t *testing.T) {
			v := newVictim(t)
			b := v.broker
			first, last := damage(v)
			b.expectCheck(1, v.name+`": DAMAGED`, v.neighbour.name+`": ok`, fmt.Sprintf(`\.seg.*offsets %d to %d are lost`, first, last))

			b.start()
			v.expectLoss(first, last)
			b.awaitLine(t, damageLine, `"stream":"`+v.name+`"`, "first_lost_offset"+logged(first), "last_lost_offset"+logged(last))
			b.restart()
			v.expectLoss(first, last)
			b.expectNoDamageLogged()
			b.stop()
			b.expectCheck(0)
		})
	}
}

func TestDamagedBytesAreKeptAside(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	v.broker.start()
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
	v.broker.awaitLine(t, damageLine, regexp.QuoteMeta(copies[0]))
}

func TestDamageToAnyOtherFileCostsNoMessage(t *testing.T) {
	t.Parallel()
	flip := func(t *testing.T, path string) { flipBit(t, path, 19) }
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
		parallel(t, test.file+" "+test.how, func(t *testing.T) {
			v := newVictim(t)
			b, mentions := v.broker, []string{damageLine, regexp.QuoteMeta(test.file)}
			path := filepath.Join(b.dataDir, test.file)
			if slices.Contains([]string{firstIndex, "manifest", "bookmarks"}, test.file) {
				path, mentions = filepath.Join(v.dir, test.file), append(mentions, `"stream":"`+v.name+`"`)
			}
			test.damage(t, path)
			b.expectCheck(1, "damage: .*"+regexp.QuoteMeta(path))

			b.start()
			v.expectLoss(1, 0)
			v.expectResume("reader", test.resumesAt)
			b.awaitLine(t, mentions...)
			b.stop()
			b.expectCheck(0)
		})
	}
}

func TestLosingBothDefinitionsKeepsTheQueueFolders(t *testing.T) {
	t.Parallel()
	v := newVictim(t)
	b := v.broker
	zeroFile(t, filepath.Join(b.dataDir, "definitions.a"))
	zeroFile(t, filepath.Join(b.dataDir, "definitions.b"))
	b.expectCheck(1, "no definition names")

	b.start()
	b.connect(t).expectNoQueue(v.name)
	kept := filepath.Join(b.dataDir, "damaged", "queue-"+filepath.Base(v.dir))
	b.awaitLine(t, damageLine, regexp.QuoteMeta(kept))

	// The way back that the manual gives.
	b.declareStream(t, v.name, nil).publish(1)
	b.stop()
	fresh := filepath.Dir(b.newestSegment().path)
	must(t, os.RemoveAll(fresh))
	must(t, os.Rename(kept, fresh))
	b.start()
	v.audit()
	v.expectResume("reader", victimBookmark+1)
}
