package broker

import (
	"strings"
	"testing"

	"runnel/internal/broker/schema"
	"runnel/test/support/memfs"
	"runnel/test/support/vfstest"
)

func TestAPublisherNoticesADeletedExchangeBeforeItFlushes(t *testing.T) {
	t.Parallel()
	vhost, _ := openTenancy(t, memfs.New()).VHost("/")
	session := vhost.NewSession()
	defer session.Close()
	publisher := session.NewPublisher(false)
	vfstest.Must(t, session.DeclareExchange(&schema.ExchangeSpec{Name: "x", Type: schema.TopicType}))
	vfstest.Must(t, publisher.Prepare(NewPublication("x", "first", nil, nil)))
	vfstest.Must(t, session.DeleteExchange("x", false))
	if err := publisher.Prepare(NewPublication("x", "second", nil, nil)); err == nil || !strings.Contains(err.Error(), "no exchange") {
		t.Errorf("a publish to a deleted exchange gave %v", err)
	}
}
