package seglog

import (
	"fmt"
	"testing"
)

// withSegments runs a benchmark on logs of one record to a segment. The default size makes 4,000 of 32 GiB.
func withSegments(b *testing.B, run func(b *testing.B, l *Log)) {
	for _, count := range []int{400, 4000} {
		b.Run(fmt.Sprint(count), func(b *testing.B) {
			r := openRig(b, Options{}, LogOptions{SegmentBytes: 1})
			for range count {
				if _, err := r.Append(make([]Record, 1)); err != nil {
					b.Fatal(err)
				}
			}
			run(b, r.Log)
		})
	}
}

func BenchmarkCountFromTheStart(b *testing.B) {
	withSegments(b, func(b *testing.B, l *Log) {
		for b.Loop() {
			l.CountFrom(2)
		}
	})
}

func BenchmarkCaptureForAMirrorThatKeepsUp(b *testing.B) {
	withSegments(b, func(b *testing.B, l *Log) {
		feed, err := l.NewFeed(nil)
		if err == nil {
			feed.Capture()
			err = feed.Send(func(_, _ []byte) error { return nil })
		}
		if err != nil {
			b.Fatal(err)
		}
		for b.Loop() {
			feed.Capture()
		}
	})
}
