package memory

import (
	"fmt"
	"slices"
	"testing"

	"runnel/amqp"
	"runnel/internal/broker/feed"
	"runnel/test/harness"
)

func TestPullsBringTheLargestMessages(t *testing.T) {
	const pulls, large, small = 24, 2, 2000
	site, far := newBox(t), harness.StartBroker(t)
	source := far.DeclareStream(t, harness.UplinkQueue, nil)
	source.PublishSized(small, 1000)
	source.PublishSized(large, 4*miB)
	var config string
	for i := range pulls {
		config += harness.UplinkConfig(fmt.Sprint("p", i), far.AMQPAddr) + "direction = 'pull'\n"
	}
	site.Configure(config)
	site.start()
	// Until now each has held what it could fetch.
	target := site.DeclareStream(t, harness.UplinkQueue, nil)
	eventually(t, "every pull to bring all", func() bool { return target.Inspect().Messages == pulls*(large+small) })
	site.expectSurvival()
}

func TestSitesThatPullAndStopReadingCostLittle(t *testing.T) {
	b := startBox(t)
	s := b.NewStream(t, nil)
	s.Send(slices.Repeat([]message{{Body: harness.Noise(15 * kiB)}, {Body: harness.Noise(50 * kiB)}}, 100)...)
	for i := range 200 {
		c := b.ConnectRaw(t)
		must(t, c.Socket.SetReadBuffer(4*kiB))
		c.Consume(s, "p", amqp.Table(nil).With(feed.Argument, (&feed.Request{Name: fmt.Sprint(i)}).Value()))
	}
	b.expectSurvival()
}
