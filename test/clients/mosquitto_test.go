//go:build clients

package clients

import (
	"encoding/json"
	"os"
	"path/filepath"
	"strings"
	"sync"
	"testing"

	"runnel/test/harness"
)

func TestMosquittosOwnBrokerTests(t *testing.T) {
	t.Parallel()
	folder := requireMosquitto(t, "test/broker")
	list, err := os.ReadFile("mosquitto/broker_tests.txt")
	must(t, err)
	serve := harness.NewBroker(t, withMQTT, "RUNNEL_MQTT_ANONYMOUS_USER=guest").Command()
	broker, err := json.Marshal(serve.Args)
	must(t, err)

	// Many of them sleep for seconds, so more run at once than there are processors.
	turns := make(chan struct{}, 8)
	var running sync.WaitGroup
	for line := range strings.Lines(string(list)) {
		name := strings.TrimSpace(line)
		if name == "" || name[0] == '#' {
			continue
		}
		running.Go(func() {
			turns <- struct{}{}
			defer func() { <-turns }()
			t.Run(name, func(t *testing.T) {
				cmd := command(t, debianPython, "mosquitto/run_broker_test.py", filepath.Join(folder, name+".py"))
				cmd.Env = append(serve.Environ(), "BROKER="+string(broker), "TMPDIR="+t.TempDir(), "PYTHONDONTWRITEBYTECODE=1")
				run(t, cmd)
			})
		})
	}
	running.Wait()
}
