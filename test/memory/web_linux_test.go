package memory

import (
	"strings"
	"sync"
	"testing"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
)

func TestDevicesWithLargeBatchesTakeTurns(t *testing.T) {
	b := startBox(t)
	s := b.NewStream(t, nil)
	path := "/api/publish/%2F/amq.default/" + s.Name
	b.expectFromAll(2, "POST", path+"?lines", strings.Repeat("1\n", 15*miB), 413, "limits.memory")
	b.expectFromAll(20, "POST", path+"?lines", strings.Repeat(`"`+strings.Repeat("x", 253)+"\"\n", 8*kiB), 200, `"published":8192`)
	b.expectFromAll(1, "POST", path+"?lines", strings.Repeat("1\n", miB/2), 200, `"published":524288`)
	b.expectFromAll(50, "POST", path, strings.Repeat("x", 16*kiB), 200, `"published":1`)
	s.ExpectCount(20*8*kiB + miB/2 + 50)
	b.expectSurvival()
}

func TestAsManyWebSocketsAsAreAllowedPublishAtOnce(t *testing.T) {
	b := startBox(t, harness.WithWebSocket)
	url, _ := b.WebSocketURLs()
	s := b.NewStream(t, nil)
	var clients []*harness.Client
	for range 500 {
		c, err := b.LogInOver(t, harness.DialWebSocket(t, url, nil), &amqp091.PlainAuth{Username: "guest", Password: "guest"}, "/")
		must(t, err)
		must(t, c.Confirm(false))
		clients = append(clients, c)
	}
	body := make([]byte, 100*kiB)
	var all sync.WaitGroup
	for _, c := range clients {
		all.Go(func() {
			if confirm, err := c.PublishWithDeferredConfirm("", s.Name, false, false, message{Body: body}); err != nil || !confirm.Wait() {
				t.Errorf("a message was not confirmed: %v", err)
			}
		})
	}
	all.Wait()
	s.ExpectCount(len(clients))
	b.expectSurvival()
}
