package commands

import (
	"testing"

	"runnel/test/harness"
)

func TestBenchMeasuresFanOutsAndReadsManyPublishersBack(t *testing.T) {
	t.Parallel()
	report := harness.PrintedJSON[benchReport](harness.Shell{T: t}.Ok("bench", "--dir", t.TempDir(), "--scale", "0.005", "--rounds", "1", "--json",
		"--workloads", "publish-varied,publish-x100-shared,fanout-first,fanout-busy-disk"))
	harness.ExpectEqual(t, "the workloads", len(report.Workloads), 4)
	for _, w := range report.Workloads {
		if o := w.Outcomes[0]; o.Status != "measured" || o.Figures[0].Median <= 0 {
			t.Errorf("%s: %+v", w.Name, o)
		}
	}
}
