//go:build soak

package soak

import (
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"regexp"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// commonConfig makes the logs of acknowledgements, and the tables that forget their
// oldest entry, so small that they fill and turn over within the warm-up.
const commonConfig = `
storage.segment_size = "16KiB"
storage.compress_after = "5s"
streams.max_bookmarks = 32
streams.max_producers = 32
`

const replicationConfig = `
replication.secret = "the secret of the soak"
replication.listen = "127.0.0.1:0"
mqtt.addr = "127.0.0.1:0"
`

var (
	errorLine  = regexp.MustCompile(`.*"level":"ERROR".*`)
	httpClient = &http.Client{Timeout: testenv.Patience}
)

// broker is a running runnel. When the test ends it must stop cleanly, having logged no error.
type broker struct {
	*harness.Broker
	name string
}

// startBroker gives the broker a control group of its own, from which it takes its limits.
func startBroker(t *testing.T, name, config string) *broker {
	const groupBytes = 64 * harness.MiB
	group := testenv.NewMemoryGroup(t, groupBytes)
	b := &broker{harness.NewBroker(t, "GOMEMLIMIT="), name}
	b.Configure(commonConfig + config)
	b.StartThrough(testenv.EnterGroup(group), nil)
	process := b.Process
	t.Cleanup(func() {
		b.Stop()
		const shownLines = 10
		for _, line := range errorLine.FindAllString(process.Text(), shownLines) {
			t.Errorf("%s logged %s", name, line)
		}
	})
	return b
}

// startFollower follows a leader that has replicationConfig.
func startFollower(t *testing.T, leader *broker) *broker {
	var ready struct{ Replication string }
	testenv.Must(t, json.Unmarshal([]byte(leader.AwaitLine(t, `"msg":"ready"`)), &ready))
	return startBroker(t, "follower", fmt.Sprintf("%s\nreplication.name = \"follower\"\nreplication.follow = %q", replicationConfig, ready.Replication))
}

// call makes an HTTP request that must succeed. Unless keepAlive, it closes its connection.
func (b *broker) call(method, path, body string, keepAlive bool) (string, error) {
	request, err := http.NewRequest(method, "http://guest:guest@"+b.HTTPAddr+path, strings.NewReader(body))
	if err != nil {
		return "", err
	}
	request.Close = !keepAlive
	response, err := httpClient.Do(request)
	if err != nil {
		return "", err
	}
	defer response.Body.Close()
	answer, err := io.ReadAll(response.Body)
	if err == nil && response.StatusCode >= http.StatusMultipleChoices {
		err = fmt.Errorf("%s %s: %s %s", method, path, response.Status, answer)
	}
	return string(answer), err
}
