package test

import (
	"slices"
	"testing"
)

func TestSegmentsFillToTheirSize(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name                    string
		args                    table
		segmentBytes, bodyBytes int
		count                   int
	}{
		{"8 MiB by default", nil, 8 * mib, 256 * kib, 40},
		{"as declared", withSmallSegments(nil), smallSegmentBytes, kib, 100},
	} {
		parallel(t, test.name, func(t *testing.T) {
			b := startBroker(t)
			s := b.newStream(t, test.args)
			s.publishSized(test.count, test.bodyBytes)

			segments := b.segments()
			if len(segments) < 2 || segments[0].firstOffset != 1 {
				t.Fatalf("got segments %v, want several, from offset 1", segments)
			}
			for i, segment := range segments {
				room := test.segmentBytes - int(segment.bytes)
				if sealed := i < len(segments)-1; room < 0 || sealed && room > 2*test.bodyBytes {
					t.Errorf("segment %d has %d bytes, want just under %d", segment.firstOffset, segment.bytes, test.segmentBytes)
				}
			}
			s.consume("", nil).expectRest(1)
		})
	}
}

func TestMessageLargerThanASegmentGetsOneToItself(t *testing.T) {
	t.Parallel()
	b := startBroker(t)
	s := b.newStream(t, withSmallSegments(nil))
	s.send(message{}, message{}, message{Body: noise(2 * smallSegmentBytes)}, message{}, message{})

	var firstOffsets []int
	for _, segment := range b.segments() {
		firstOffsets = append(firstOffsets, segment.firstOffset)
	}
	if want := []int{1, 3, 4}; !slices.Equal(firstOffsets, want) {
		t.Errorf("segments start at %v, want %v", firstOffsets, want)
	}
	s.consume("", nil).expectRest(1)
}
