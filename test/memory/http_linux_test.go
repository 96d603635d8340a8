package memory

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"sync"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// request returns the status and the start of the answer. It may be called from any goroutine.
func (b *box) request(method, path, body string) (status int, start string) {
	r, err := http.NewRequest(method, "http://guest:guest@"+b.HTTPAddr+path, strings.NewReader(body))
	if err != nil {
		return 0, err.Error()
	}
	r.Close = true
	r.Header.Set("Content-Type", "application/json")
	if body != "" {
		r.Header.Set("Expect", "100-continue")
	}
	client := http.Client{Timeout: testenv.Patience, Transport: &http.Transport{ExpectContinueTimeout: testenv.Patience}}
	response, err := client.Do(r)
	if err != nil {
		return 0, err.Error()
	}
	defer response.Body.Close()
	text, err := io.ReadAll(response.Body)
	if err != nil {
		return 0, err.Error()
	}
	return response.StatusCode, string(text[:min(len(text), 300)])
}

// expectFromAll sends a request from so many clients at once.
func (b *box) expectFromAll(clients int, method, path, body string, want int, mention string) {
	var all sync.WaitGroup
	for range clients {
		all.Go(func() {
			if status, text := b.request(method, path, body); status != want || !strings.Contains(text, mention) {
				b.T.Errorf("%s %s got %d %s, want %d and %q", method, path, status, text, want, mention)
			}
		})
	}
	all.Wait()
}

const publishPath = "/api/exchanges/%2F/amq.default/publish"

func publication(queue string, size int) string {
	return fmt.Sprintf(`{"routing_key":%q,"payload":"%s"}`, queue, strings.Repeat("x", size))
}

func TestALargeRequestIsRefusedBeforeItIsRead(t *testing.T) {
	b := startBox(t, "RUNNEL_LIMITS_MAX_MESSAGE_SIZE=1MiB")
	b.expectFromAll(2, "POST", publishPath, publication("q", 30*miB), 413, "limits.max_message_size")
	b.expectFromAll(2, "POST", "/api/definitions", "{"+strings.Repeat(" ", 60*miB)+"}", 413, "limits.memory")
	b.expectFromAll(2, "POST", publishPath, `{"payload":"","properties":{"headers":{"a":[`+strings.Repeat("{},", 600_000)+`{}]}}}`, 413, "limits.memory")
	b.expectSurvival()
}

func TestLargeRequestsAndRepliesTakeTurns(t *testing.T) {
	b := startBox(t)
	c := b.Confirming(t)
	b.expectFromAll(20, "POST", publishPath, publication(c.NewQueue(nil).Name, 2*miB-kiB), 200, `"routed":true`)
	// JSON makes six bytes of each of these.
	q := c.NewQueue(nil)
	for range 8 {
		q.PutMessages(message{Body: []byte(strings.Repeat("\x01", miB))})
	}
	b.expectFromAll(10, "POST", "/api/queues/%2F/"+q.Name+"/get", `{"count":8,"ackmode":"ack_requeue_true"}`, 200, "")
	b.expectSurvival()
}

func TestScrapersOfAsManyQueuesAsAreAllowedTakeTurns(t *testing.T) {
	b := startBox(t)
	c := b.Connect(t)
	spare := c.NewQueue(table{"x-max-priority": 5})
	var err error
	for i := 0; i < 10_000 && err == nil; i++ {
		err = c.DeclareQueue(fmt.Sprint("q", i), harness.QueueFlags{Transient: true}, nil)
	}
	c.ExpectRefusal(err, `2048 queues \(limits\.max_queues\)`)
	b.expectFromAll(50, "GET", "/metrics", "", 200, "")
	b.expectFromAll(30, "GET", "/api/queues", "", 200, "")
	spare.On(c.NewChannel()).Remove()
	b.expectSurvival()
}
