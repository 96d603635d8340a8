//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"os"
	"path/filepath"
	"testing"

	"runnel/test/support/testenv"
)

// history is a broker's samples, as a series for each of the quantities.
type history struct {
	broker  *broker
	series  map[string][]int64
	samples int
	alone   int // samples with no follower in sync
}

func newHistory(b *broker) *history { return &history{broker: b, series: map[string][]int64{}} }

func (h *history) record(t *testing.T) {
	s := h.broker.sample(t)
	h.samples++
	if !s.isFollowed() {
		h.alone++
	}
	for _, q := range quantities {
		h.series[q.name] = append(h.series[q.name], q.of(s))
	}
}

func (h *history) save(t *testing.T) {
	if *samplesDir != "" {
		text, err := json.Marshal(h.series)
		testenv.Must(t, err)
		testenv.Must(t, os.WriteFile(filepath.Join(*samplesDir, h.broker.name+".json"), text, 0o600))
	}
}

func printRow[T any](label string, cell func(quantity) T) {
	fmt.Printf("%-8s", label)
	for _, q := range quantities {
		fmt.Printf("  %*v", len(q.name), cell(q))
	}
	fmt.Println()
}

func (h *history) printHeading() {
	fmt.Println()
	printRow(h.broker.name, func(q quantity) string { return q.name })
}

// printLatest gives the levels of the last few samples.
func (h *history) printLatest(label string, samples int) {
	printRow(label, func(q quantity) int64 {
		series := h.series[q.name]
		return q.level(series[len(series)-samples:])
	})
}

func (h *history) expectLevel(t *testing.T) {
	found := map[string]levels{}
	for _, q := range quantities {
		var err error
		if found[q.name], err = judge(h.series[q.name], q.level, q.allowedRise); err != nil {
			t.Errorf("%s: %s %v", h.broker.name, q.name, err)
		}
	}
	h.printHeading()
	printRow("early", func(q quantity) int64 { return found[q.name].early })
	printRow("middle", func(q quantity) int64 { return found[q.name].middle })
	printRow("late", func(q quantity) int64 { return found[q.name].late })
	printRow("may rise", func(q quantity) int64 { return q.allowedRise })
}
