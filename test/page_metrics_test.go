package test

import (
	"io"
	"net/http"
	"strings"
	"testing"
)

// awaitMetrics waits for a scrape that has every line.
func (b *broker) awaitMetrics(t *testing.T, lines ...string) (scrape string) {
	t.Helper()
	eventually(t, "the metrics to have "+strings.Join(lines, " and "), func() bool {
		response, err := (&http.Client{Timeout: patience}).Get("http://guest:guest@" + b.httpAddr + "/metrics")
		must(t, err)
		defer response.Body.Close()
		text, err := io.ReadAll(response.Body)
		must(t, err)
		scrape = string(text)
		for _, line := range lines {
			if !strings.Contains(scrape, "\n"+line+"\n") {
				return false
			}
		}
		return true
	})
	return scrape
}

func TestMetricsGiveEachConsumersLagOnce(t *testing.T) {
	t.Parallel()
	const lag = `runnel_stream_consumer_lag{vhost="/",stream="meter",consumer=`
	b := startBroker(t)
	s := b.declareStream(t, "meter", nil)
	s.publish(100)
	s.bookmark("archive", nil, 40)
	billing := b.connect(t).prefetch(10).consume(s, "billing", nil)
	billing.ackThrough(billing.expectRange(1, 10))
	for _, offset := range []int{96, 71, 91} {
		s.consume("viewer", from(offset)).expectRange(offset, 100)
	}
	scrape := b.awaitMetrics(t, lag+`"archive"} 60`, lag+`"billing"} 90`, lag+`"viewer"} 30`, "runnel_published_bytes_total 1600",
		`runnel_stream_consumer_state{vhost="/",stream="meter",consumer="billing",state="prefetch-full"} 1`)
	expectEqual(t, "the series of lag", strings.Count(scrape, lag), 3)

	b.restart()
	s.publish(1)
	scrape = b.awaitMetrics(t, lag+`"archive"} 61`, lag+`"billing"} 91`)
	expectEqual(t, "the series of lag after a restart", strings.Count(scrape, lag), 2)
}
