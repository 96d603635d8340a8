package bench

import (
	"fmt"
	"io"
	"runtime"
	"strings"

	"runnel/internal/bench/load"
	"runnel/internal/units"
)

// WriteBenchstat writes Go's benchmark format, with a line for each round.
// "benchstat -col /broker" puts the brokers side by side.
func WriteBenchstat(w io.Writer, r load.Report) {
	fmt.Fprintf(w, "goos: %s\ngoarch: %s\n", runtime.GOOS, runtime.GOARCH)
	if r.Box != nil && r.Box.Processor != "" {
		fmt.Fprintf(w, "cpu: %s\n", r.Box.Processor)
	}
	described := map[string]bool{}
	for _, comparison := range r.Comparisons {
		for _, o := range comparison.Outcomes {
			for _, f := range o.Figures {
				if unit, _ := benchstatUnit(f); f.IsRate() && !described[unit] {
					described[unit] = true
					fmt.Fprintf(w, "Unit %s better=higher\n", unit)
				}
			}
			for round := 0; o.Status == load.Measured && round < len(o.Figures[0].Rounds); round++ {
				// Without the cores at its end, a name such as "v-2" would be taken to give them.
				fmt.Fprintf(w, "BenchmarkLoad/workload=%s/broker=%s-%d %d", comparison.Workload, o.Broker, runtime.NumCPU(), comparison.Count)
				for _, f := range o.Figures {
					unit, factor := benchstatUnit(f)
					fmt.Fprintf(w, " %.6g %s", f.Rounds[round]*factor, unit)
				}
				fmt.Fprintln(w)
			}
		}
	}
}

// benchstatUnit is in seconds or bytes, which benchstat scales for itself.
func benchstatUnit(f load.Figure) (unit string, factor float64) {
	switch {
	case strings.HasPrefix(f.Unit, "us"):
		return f.Name + "-sec" + strings.TrimPrefix(f.Unit, "us"), 1e-6
	case f.Unit == "ms":
		return f.Name + "-sec", 1e-3
	case f.Unit == "MiB":
		return f.Name + "-B", units.MiB
	}
	return f.Name + "-" + f.Unit, 1
}
