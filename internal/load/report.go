package load

import "errors"

// Report is what [Compare] found. It marshals to JSON.
type Report struct {
	Brokers     []string     `json:"brokers"`
	Rounds      int          `json:"rounds"`
	Scale       float64      `json:"scale"`
	Comparisons []Comparison `json:"workloads"`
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
	Figures []Figure `json:"figures,omitempty"`
}

// Status says how a workload ended.
type Status string

// The ways in which a workload can end.
const (
	Measured Status = "measured"
	Refused  Status = "refused" // the broker lacks a feature
	Skipped  Status = "skipped" // the broker's process ID was not given
	Failed   Status = "failed"
)

// Figure is one metric over all rounds.
type Figure struct {
	Name   string    `json:"name"`
	Unit   string    `json:"unit"`
	Median float64   `json:"median"`
	Rounds []float64 `json:"rounds"`
	Ratio  float64   `json:"ratio,omitempty"` // to the first broker's median; 0 if there is none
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

func (o *Outcome) fail(err error) {
	o.Status, o.Reason, o.Figures = Failed, err.Error(), nil
	switch {
	case errors.Is(err, ErrRefused):
		o.Status = Refused
	case errors.Is(err, errNeedsPID):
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
		if base := baseline.figure(f.Name); base != nil && base.Median != 0 {
			o.Figures[i].Ratio = f.Median / base.Median
		}
	}
}

func (o *Outcome) figure(name string) *Figure {
	for i := range o.Figures {
		if o.Figures[i].Name == name {
			return &o.Figures[i]
		}
	}
	return nil
}
