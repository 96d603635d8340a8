package commands

import (
	"strings"
	"testing"

	"runnel/test/harness"
)

func TestBenchMeasuresMQTTByURLAndOnThePrivateBroker(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t, "RUNNEL_MQTT_ADDR=127.0.0.1:0")
	if !strings.HasPrefix(b.MQTTAddr, "127.0.0.1:") { // A URL without it would mean the default port.
		t.Fatalf("the broker has the MQTT address %q", b.MQTTAddr)
	}
	sh := harness.Shell{T: t}
	report := harness.PrintedJSON[benchReport](sh.Ok("bench", "--dir", t.TempDir(), "--scale", "0.002", "--rounds", "1", "--json",
		"--workloads", "latency-confirm,mqtt-qos*", "--url", "theirs=mqtt://"+b.MQTTAddr, "--private"))
	harness.ExpectEqual(t, "the URL", report.Brokers[0].URL, "mqtt://"+b.MQTTAddr)
	harness.ExpectEqual(t, "the workloads", len(report.Workloads), 6)
	harness.ExpectEqual(t, "why AMQP is skipped", report.Workloads[0].Outcomes[0].Reason, "needs an amqp:// URL")
	for _, w := range report.Workloads[1:] {
		for _, o := range w.Outcomes {
			if o.Status != "measured" || o.Figures[0].Median <= 0 {
				t.Errorf("%s: %+v", w.Name, o)
			}
		}
	}
	sh.With("RUNNEL_PASSWORD=wrong").Fails(3, "cannot be reached.*refused the login", "bench", "--dir", t.TempDir(), "--url", "mqtt://nobody@"+b.MQTTAddr)
}
