package admin

import (
	"io"
	"net/http"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// awaitMetrics waits for a scrape that has every line.
func awaitMetrics(t *testing.T, b *harness.Broker, lines ...string) (scrape string) {
	t.Helper()
	eventually(t, "the metrics to have "+strings.Join(lines, " and "), func() bool {
		response, err := (&http.Client{Timeout: testenv.Patience}).Get("http://guest:guest@" + b.HTTPAddr + "/metrics")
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
	b := harness.StartBroker(t)
	s := b.DeclareStream(t, "meter", nil)
	s.Publish(100)
	s.Bookmark("archive", nil, 40)
	billing := b.Connect(t).Prefetch(10).ConsumeStream(s, "billing", nil)
	billing.AcknowledgeThrough(billing.ExpectRange(1, 10))
	for _, offset := range []int{96, 71, 91} {
		s.Consume("viewer", harness.From(offset)).ExpectRange(offset, 100)
	}
	scrape := awaitMetrics(t, b, lag+`"archive"} 60`, lag+`"billing"} 90`, lag+`"viewer"} 30`, "runnel_published_bytes_total 1600",
		`runnel_stream_consumer_state{vhost="/",stream="meter",consumer="billing",state="prefetch-full"} 1`)
	harness.ExpectEqual(t, "the series of lag", strings.Count(scrape, lag), 3)

	b.Restart()
	s.Publish(1)
	scrape = awaitMetrics(t, b, lag+`"archive"} 61`, lag+`"billing"} 91`)
	harness.ExpectEqual(t, "the series of lag after a restart", strings.Count(scrape, lag), 2)
}
