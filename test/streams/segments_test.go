package streams

import (
	"slices"
	"testing"

	"runnel/test/harness"
)

func TestSegmentsFillToTheirSize(t *testing.T) {
	t.Parallel()
	for _, test := range []struct {
		name                    string
		args                    table
		segmentBytes, bodyBytes int
		count                   int
	}{
		{"8 MiB by default", nil, 8 * harness.MiB, 256 * harness.KiB, 40},
		{"as declared", harness.WithSmallSegments(nil), harness.SmallSegmentBytes, harness.KiB, 100},
	} {
		harness.Parallel(t, test.name, func(t *testing.T) {
			b := harness.StartBroker(t)
			s := b.NewStream(t, test.args)
			s.PublishSized(test.count, test.bodyBytes)

			segments := b.Segments()
			if len(segments) < 2 || segments[0].FirstOffset != 1 {
				t.Fatalf("got segments %v, want several, from offset 1", segments)
			}
			for i, segment := range segments {
				room := test.segmentBytes - int(segment.Bytes)
				if sealed := i < len(segments)-1; room < 0 || sealed && room > 2*test.bodyBytes {
					t.Errorf("segment %d has %d bytes, want just under %d", segment.FirstOffset, segment.Bytes, test.segmentBytes)
				}
			}
			s.Consume("", nil).ExpectRest(1)
		})
	}
}

func TestMessageLargerThanASegmentGetsOneToItself(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	s := b.NewStream(t, harness.WithSmallSegments(nil))
	s.Send(message{}, message{}, message{Body: harness.Noise(2 * harness.SmallSegmentBytes)}, message{}, message{})

	var firstOffsets []int
	for _, segment := range b.Segments() {
		firstOffsets = append(firstOffsets, segment.FirstOffset)
	}
	if want := []int{1, 3, 4}; !slices.Equal(firstOffsets, want) {
		t.Errorf("segments start at %v, want %v", firstOffsets, want)
	}
	s.Consume("", nil).ExpectRest(1)
}
