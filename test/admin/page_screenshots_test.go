package admin

import (
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

// TestPageScreenshots keeps a broker busy for the minute that fills the plots, and
// takes pictures. docs/status-page.png is one of them.
func TestPageScreenshots(t *testing.T) {
	if os.Getenv(screenshotsVariable) == "" {
		t.Skipf("set %s to a folder", screenshotsVariable)
	}
	browser := startChromium(t)
	centre := harness.StartBroker(t)
	centre.DeclareStream(t, harness.UplinkQueue, nil)
	edge := harness.StartBroker(t, "RUNNEL_STORAGE_BUDGET=32MiB", "RUNNEL_REPLICATION_NAME=pump-house")
	readings := edge.DeclareStream(t, harness.UplinkQueue, table{"x-max-age": "7D", "x-stream-retain-for": "archive"})
	edge.Configure(harness.UplinkConfig("centre", centre.AMQPAddr))
	edge.Restart()
	doors := edge.DeclareStream(t, "door-events", nil)
	_, err := readings.Client().QueueDeclare("alerts", true, false, false, false, nil)
	must(t, err)

	random := rand.New(rand.NewPCG(5, 6))
	publish := func(queue string, count int) {
		for range count {
			room := [...]string{"kitchen", "garage", "cellar"}[random.IntN(3)]
			must(t, readings.Client().Publish("", queue, false, false, message{
				ContentType: "application/json", DeliveryMode: 2, Headers: table{"x-stream-filter-value": room},
				Body: fmt.Appendf(nil, `{"sensor":"%s-%d","watts":%d,"volts":%.1f}`, room, random.IntN(4), random.IntN(3000), 228+4*random.Float64()),
			}))
		}
	}
	// read pauses over each message, and stops acknowledging at a limit.
	read := func(queue, tag string, prefetch int, pause time.Duration, limit int) *harness.Client {
		c, err := edge.Dial(t, amqp091.Config{Properties: table{"connection_name": tag}})
		must(t, err)
		deliveries, err := c.Prefetch(prefetch).Consume(queue, tag, false, false, false, false, nil)
		must(t, err)
		go func() {
			for d := range deliveries {
				if limit--; limit >= 0 {
					time.Sleep(pause)
					_ = d.Ack(false) // it fails only when the test ends
				}
			}
		}()
		return c
	}
	archive := read(harness.UplinkQueue, "archive", 500, 0, 21_400)
	read(harness.UplinkQueue, "dashboard", 500, 0, math.MaxInt)
	read(doors.Name, "alarm-panel", 10, 0, math.MaxInt)
	read("alerts", "pager", 10, 0, math.MaxInt)
	publish(harness.UplinkQueue, 30_000)
	publish(doors.Name, 1200)
	read(harness.UplinkQueue, "billing", 20, time.Millisecond, math.MaxInt)

	p := browser.openPage(t, edge, "")
	for tick := range 620 {
		wave := 1 + 0.45*math.Sin(float64(tick)/35) + 0.2*math.Sin(float64(tick)/11)
		publish(harness.UplinkQueue, int(wave*55)+random.IntN(8))
		publish(doors.Name, random.IntN(2))
		publish("alerts", random.IntN(2))
		if tick == 100 {
			archive.Socket.Close()
		}
		time.Sleep(100 * time.Millisecond)
	}
	p.shows(".lane", "archive.*absent")
	p.screenshot("status-page", 876)
	p.screenshot("overview", 3000)
	p.colourScheme("dark")
	p.resize(phoneWidth, 740)
	p.screenshot("overview-phone", 3000)
	p.click(".stream h3 a")
	p.shows("#browse-status", "20 messages")
	p.screenshot("stream-phone", 2200)
	p.resize(desktopWidth, 800)
	p.screenshot("stream", 1100)
}
