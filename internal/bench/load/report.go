package load

import (
	"errors"
	"strings"

	"runnel/internal/bench/box"
)

// Report is what [Compare] found. It marshals to JSON.
type Report struct {
	Version  string `json:"version"`  // of runnel; the caller sets it
	Complete bool   `json:"complete"` // false if the run was cut short

	// One of these is set, as in the Plan.
	Scale           float64 `json:"scale,omitempty"`
	DurationSeconds float64 `json:"duration_seconds,omitempty"`

	Box         *box.Box     `json:"box,omitempty"` // nil if no broker is on this machine
	Brokers     []Broker     `json:"brokers"`
	Comparisons []Comparison `json:"workloads"`
}

// Broker says what was measured.
type Broker struct {
	Name    string `json:"name"`
	Product string `json:"product"`
	URL     string `json:"url,omitempty"`  // without a password; not for a private broker
	Sync    string `json:"sync,omitempty"` // only for a private broker
}

// Comparison is one workload on every broker.
type Comparison struct {
	Workload    string    `json:"name"`
	Description string    `json:"description"`
	Count       int       `json:"count"`
	Outcomes    []Outcome `json:"outcomes"` // in the order of Report.Brokers
}

// Outcome is one workload on one broker. It has either figures or a reason.
type Outcome struct {
	Broker  string   `json:"broker"`
	Status  Status   `json:"status"`
	Reason  string   `json:"reason,omitempty"`
	Figures []Figure `json:"figures,omitempty"` // the main one first
}

// Status says how a workload ended.
type Status string

// The ways in which a workload can end.
const (
	Measured Status = "measured"
	Refused  Status = "refused" // the broker lacks a feature
	Skipped  Status = "skipped" // it was not tried, for lack of a Need or of space
	Failed   Status = "failed"
)

// Figure is one metric over all rounds.
type Figure struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
	Ratio  float64   `json:"ratio,omitempty"` // to the first broker's median; 0 if there is none
	Limit  *Limit    `json:"limit,omitempty"`
}

// Failed reports whether any workload failed. A refusal is not a failure.
func (r Report) Failed() bool {
	for _, comparison := range r.Comparisons {
		for _, outcome := range comparison.Outcomes {
			if outcome.Status == Failed {
				return true
			}
		}
	}
	return false
}

// IsRate reports whether more is better.
func (f Figure) IsRate() bool { return strings.HasSuffix(f.Unit, "/s") }

// fail keeps the reason of an earlier failure too.
func (o *Outcome) fail(err error) {
	if o.Status == Failed && o.Reason != err.Error() {
		o.Reason += "; " + err.Error()
		return
	}
	o.Status, o.Reason, o.Figures = Failed, err.Error(), nil
	if errors.Is(err, errRefused) {
		o.Status = Refused
	} else if _, skipped := errors.AsType[skipError](err); skipped {
		o.Status = Skipped
	}
}

// add takes one round's metrics, which are the same ones in every round.
func (o *Outcome) add(metrics []Metric) {
	for i, m := range metrics {
		if i == len(o.Figures) {
			o.Figures = append(o.Figures, Figure{Name: m.Name, Unit: m.Unit})
		}
		f := &o.Figures[i]
		f.Rounds = append(f.Rounds, m.Value)
		f.Median = median(f.Rounds)
	}
}

func (o *Outcome) relateTo(baseline *Outcome) {
	for i, f := range o.Figures {
		if base := baseline.Figure(f.Name); base != nil && base.Median != 0 {
			o.Figures[i].Ratio = f.Median / base.Median
		}
	}
}

// Figure returns nil if there is none of that name.
func (o *Outcome) Figure(name string) *Figure {
	for i := range o.Figures {
		if o.Figures[i].Name == name {
			return &o.Figures[i]
		}
	}
	return nil
}
