package streams

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"slices"
	"strconv"
	"sync"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

const (
	// churnSeed fixes each client's choices, though not how the clients interleave.
	churnSeed    = 1
	churnTime    = 5 * time.Second
	churnClients = 8
	// churnBatches bounds the backlog that a fast machine leaves to be drained.
	churnBatches   = 400
	churnBatchSize = 20

	// lastResort gets the dead letters of the other kept queues.
	lastResort = "kept.dead"
	// orderly has one publisher and one consumer, and no other client touches it.
	orderly = "orderly"
)

type churnQueue struct {
	name                           string
	durable, autoDelete, exclusive bool
	args                           table
}

func (q *churnQueue) declare(channel *amqp091.Channel) error {
	_, err := channel.QueueDeclare(q.name, q.durable, q.autoDelete, q.exclusive, false, q.args)
	return err
}

func dyingInto(exchange, key string, args table) table {
	args["x-dead-letter-exchange"], args["x-dead-letter-routing-key"] = exchange, key
	return args
}

// A message leaves keptQueues only by an acknowledgement. Anything may happen to sharedQueues.
var (
	keptQueues = []churnQueue{
		{name: lastResort, durable: true},
		{name: "kept.transient", args: dyingInto("", lastResort, table{})},
		{name: "kept.quorum", durable: true, args: dyingInto("", lastResort, table{"x-queue-type": "quorum", "x-delivery-limit": 2})},
		{name: "kept.priority", durable: true, args: dyingInto("", lastResort, table{"x-max-priority": 3})},
		{name: "kept.short", durable: true, args: dyingInto("", lastResort, table{"x-message-ttl": 50, "x-max-length": 30})},
		{name: "kept.single", durable: true, args: dyingInto("", lastResort, table{"x-single-active-consumer": true})},
	}
	sharedQueues = []churnQueue{
		{name: "shared.durable", durable: true},
		{name: "shared.auto-delete", autoDelete: true},
		{name: "shared.exclusive", exclusive: true},
		{name: "shared.expiring", args: table{"x-expires": 100}},
		{name: "shared.ttl", durable: true, args: dyingInto("fanout", "a", table{"x-message-ttl": 10})},
		{name: "shared.bytes", args: dyingInto("topic", "a.b", table{"x-max-length-bytes": 100_000, "x-max-priority": 2})},
		{name: "shared.full", args: dyingInto("", "shared.durable", table{"x-max-length": 5, "x-overflow": "reject-publish-dlx"})},
		{name: "shared.stream", durable: true, args: table{"x-queue-type": "stream", "x-max-length-bytes": 1 << 20}},
	}
	// Each shared exchange is named for its type.
	sharedExchanges = []string{"direct", "fanout", "topic", "headers"}
	sharedKeys      = []string{"a", "a.b", "a.*", "#"}
)

func TestChurnLosesNothingAndNeverStalls(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)
	c := b.Connect(t)
	for _, q := range append([]churnQueue{{name: orderly, durable: true}}, keptQueues...) {
		must(t, q.declare(c.Channel))
	}
	inOrder, err := c.NewChannel().Prefetch(10).Consume(orderly, "", false, false, false, false, nil)
	must(t, err)
	must(t, c.Confirm(false))

	var acknowledged sync.Map // by message ID
	var clients sync.WaitGroup
	deadline := time.Now().Add(churnTime)
	for i := range uint64(churnClients) {
		churner := &churner{t: t, broker: b, random: rand.New(rand.NewPCG(churnSeed, i)), acknowledged: &acknowledged}
		clients.Go(func() { churner.run(deadline) })
	}
	finished := make(chan bool, 1)
	go func() {
		clients.Wait()
		finished <- true
	}()
	// On a failure, the clients end with the broker and must do so before the test.
	t.Cleanup(func() {
		if b.Process != nil {
			b.Kill()
		}
		clients.Wait()
	})

	var confirmed []string
	for batch := 0; batch == 0 || batch < churnBatches && time.Now().Before(deadline); batch++ {
		var messages []message
		for i := range churnBatchSize {
			id := strconv.Itoa(len(confirmed))
			confirmed = append(confirmed, id)
			messages = append(messages, message{MessageId: id, Body: []byte(id), DeliveryMode: amqp091.Persistent, Priority: uint8(i % 4)})
		}
		c.Route("", keptQueues[batch%len(keptQueues)].name, messages...)
		c.Route("", orderly, messages...)
		for _, m := range messages {
			d := testenv.Receive(t, "the next message in order", inOrder)
			harness.ExpectEqual(t, "the next message in order", d.MessageId, m.MessageId)
			must(t, d.Ack(false))
		}
	}
	testenv.Receive(t, "the clients to finish", finished)

	for _, q := range keptQueues {
		(&harness.Queue{Client: c, Name: q.name}).AwaitConsumers(0)
		deliveries, err := c.NewChannel().Consume(q.name, "", false, false, false, false, nil)
		must(t, err)
		go func() {
			for d := range deliveries {
				if d.Ack(false) == nil {
					acknowledged.Store(d.MessageId, true)
				}
			}
		}()
	}
	for _, id := range confirmed {
		eventually(t, "confirmed message "+id+" to be acknowledged", func() bool {
			_, found := acknowledged.Load(id)
			return found
		})
	}
	for _, q := range keptQueues {
		(&harness.Queue{Client: c, Name: q.name}).AwaitReady(0)
	}
	b.Stop()
}

// churner is a client that does everything, at random, and starts over when it is refused.
type churner struct {
	t            *testing.T
	broker       *harness.Broker
	random       *rand.Rand
	acknowledged *sync.Map
}

// churnChannel is a channel and what its client knows of it.
type churnChannel struct {
	*churner
	*amqp091.Channel
	transactional bool
	consumers     []churnConsumer
	// held is what is not settled, and uncommitted what a transaction has acknowledged.
	held, uncommitted []churnDelivery
	// The client has seen every delivery up to highestTag if it has seen that many.
	seen, highestTag uint64
}

type churnConsumer struct {
	tag, queue string
	noAck      bool
	deliveries <-chan amqp091.Delivery
}

type churnDelivery struct {
	tag       uint64
	id, queue string
}

func pick[T any](c *churner, choices []T) T { return choices[c.random.IntN(len(choices))] }

func (c *churner) oneIn(n int) bool { return c.random.IntN(n) == 0 }

func (c *churner) run(deadline time.Time) {
	for time.Now().Before(deadline) {
		socket, err := net.DialTimeout("tcp", c.broker.AMQPAddr, testenv.Patience)
		if err != nil {
			c.t.Error(err)
			return
		}
		conn, err := amqp091.DialConfig(c.broker.URL(), amqp091.Config{
			Heartbeat: time.Minute,
			Dial:      func(_, _ string) (net.Conn, error) { return socket, nil },
		})
		if err != nil {
			c.t.Error(errors.Join(err, socket.Close()))
			return
		}
		closing := conn.NotifyClose(make(chan *amqp091.Error, 1))
		if c.use(conn, deadline); c.oneIn(2) {
			conn.Close()
		}
		socket.Close()
		// The library may earn a protocol error, by writing to a channel that has just closed.
		if why := <-closing; why != nil && why.Server && (why.Code == amqp091.InternalError || why.Code == amqp091.ResourceError) {
			c.t.Errorf("the broker closed a connection: %v", why)
		}
	}
}

func (c *churner) use(conn *amqp091.Connection, deadline time.Time) {
	var channels [2]*churnChannel
	for steps := c.random.IntN(400); steps > 0 && time.Now().Before(deadline); steps-- {
		i := c.random.IntN(len(channels))
		if channels[i] == nil {
			channel, err := conn.Channel()
			if err != nil {
				return
			}
			channels[i] = &churnChannel{churner: c, Channel: channel, transactional: c.oneIn(4)}
			if channels[i].selectMode() != nil {
				return
			}
		}
		if channels[i].step() != nil || c.oneIn(100) {
			channels[i].Close()
			channels[i] = nil
		}
	}
}

func (c *churnChannel) selectMode() error {
	switch {
	case c.transactional:
		return c.Tx()
	case c.oneIn(2):
		return c.Confirm(false)
	}
	return nil
}

func (c *churnChannel) step() error {
	c.collect()
	return pick(c.churner, []func() error{
		c.changeQueue, c.changeRoute, c.publish, c.publish, c.consume, c.cancel,
		c.get, c.settle, c.settle, c.settle, c.changePrefetch, c.endTransaction,
	})()
}

func (c *churnChannel) changeQueue() (err error) {
	switch q := pick(c.churner, sharedQueues); c.random.IntN(4) {
	case 0:
		_, err = c.QueueDelete(q.name, c.oneIn(4), c.oneIn(4), false)
	case 1:
		_, err = c.QueuePurge(q.name, false)
	default:
		err = q.declare(c.Channel)
	}
	return err
}

func (c *churnChannel) declareExchange() (string, error) {
	name := pick(c.churner, sharedExchanges)
	return name, c.ExchangeDeclare(name, name, name == "topic", name == "direct", false, false, table{"alternate-exchange": "fanout"})
}

func (c *churnChannel) changeRoute() error {
	exchange, err := c.declareExchange()
	if err != nil {
		return err
	}
	q, key := pick(c.churner, sharedQueues), pick(c.churner, sharedKeys)
	switch c.random.IntN(8) {
	case 0:
		return c.ExchangeDelete(exchange, c.oneIn(2), false)
	case 1:
		return c.ExchangeBind(pick(c.churner, sharedExchanges), key, exchange, false, nil)
	case 2:
		return c.QueueUnbind(q.name, key, exchange, nil)
	}
	return errors.Join(q.declare(c.Channel), c.QueueBind(q.name, key, exchange, false, nil))
}

func (c *churnChannel) publish() (err error) {
	exchange, key := "", pick(c.churner, sharedQueues).name
	if c.oneIn(2) {
		key = pick(c.churner, sharedKeys)
		exchange, err = c.declareExchange()
	}
	for n := c.random.IntN(10); n >= 0 && err == nil; n-- {
		m := message{Body: make([]byte, c.random.IntN(100)), DeliveryMode: uint8(1 + c.random.IntN(2)), Priority: uint8(c.random.IntN(4))}
		if c.oneIn(50) {
			m.Body = make([]byte, 150_000) // several frames, sent from its file
		}
		if c.oneIn(4) {
			m.Expiration = strconv.Itoa(c.random.IntN(20))
		}
		if c.oneIn(8) {
			m.Headers = table{"BCC": []any{pick(c.churner, sharedQueues).name}}
		}
		err = c.Publish(exchange, key, c.oneIn(4), false, m)
	}
	return err
}

// source picks a queue to read. A kept one is never read without acknowledgements.
func (c *churnChannel) source() (name string, noAck bool, err error) {
	if c.oneIn(2) {
		return pick(c.churner, keptQueues).name, false, nil
	}
	q := pick(c.churner, sharedQueues)
	return q.name, c.oneIn(3), q.declare(c.Channel)
}

func (c *churnChannel) consume() error {
	name, noAck, err := c.source()
	if err != nil {
		return err
	}
	tag := fmt.Sprint("consumer-", len(c.consumers))
	deliveries, err := c.Consume(name, tag, noAck, c.oneIn(20), false, false, table{"x-priority": c.random.IntN(2)})
	c.consumers = append(c.consumers, churnConsumer{tag, name, noAck, deliveries})
	return err
}

func (c *churnChannel) cancel() error {
	if len(c.consumers) == 0 {
		return nil
	}
	return c.Cancel(pick(c.churner, c.consumers).tag, false)
}

func (c *churnChannel) get() error {
	name, noAck, err := c.source()
	if err != nil {
		return err
	}
	d, found, err := c.Get(name, noAck)
	if found {
		c.note(&d, name, noAck)
	}
	return err
}

// collect takes the deliveries that have arrived.
func (c *churnChannel) collect() {
	for _, consumer := range c.consumers {
		for more := true; more; {
			var d amqp091.Delivery
			select {
			case d, more = <-consumer.deliveries:
			default:
				more = false
			}
			if more {
				c.note(&d, consumer.queue, consumer.noAck)
			}
		}
	}
}

func (c *churnChannel) note(d *amqp091.Delivery, queue string, noAck bool) {
	if d.MessageId != "" && d.MessageId != string(d.Body) {
		c.t.Errorf("message %s has the body %.20q", d.MessageId, d.Body)
	}
	c.seen, c.highestTag = c.seen+1, max(c.highestTag, d.DeliveryTag)
	if !noAck {
		c.held = append(c.held, churnDelivery{d.DeliveryTag, d.MessageId, queue})
	}
}

func (c *churnChannel) settle() (err error) {
	if c.seen == c.highestTag && len(c.held) > 0 && c.oneIn(4) {
		return c.settleAll()
	}
	for n := c.random.IntN(20); n >= 0 && len(c.held) > 0 && err == nil; n-- {
		i := c.random.IntN(len(c.held))
		d := c.held[i]
		c.held = slices.Delete(c.held, i, i+1)
		if c.oneIn(2) {
			c.noteAcks(d)
			err = c.Ack(d.tag, false)
		} else {
			err = c.Reject(d.tag, d.queue == lastResort || c.oneIn(2))
		}
	}
	return err
}

func (c *churnChannel) settleAll() error {
	held, last := c.held, uint64(0)
	for _, d := range held {
		last = max(last, d.tag)
	}
	c.held = nil
	switch c.random.IntN(5) {
	case 0:
		return c.Recover(true) //nolint:staticcheck // deprecated in the library, but clients still send it
	case 1, 2:
		return c.Nack(last, true, true)
	}
	c.noteAcks(held...)
	return c.Ack(last, true)
}

// noteAcks comes before the request, which may take effect even if it seems to fail.
func (c *churnChannel) noteAcks(deliveries ...churnDelivery) {
	c.uncommitted = append(c.uncommitted, deliveries...)
	if !c.transactional {
		c.commitAcks()
	}
}

func (c *churnChannel) commitAcks() {
	for _, d := range c.uncommitted {
		c.acknowledged.Store(d.id, true)
	}
	c.uncommitted = nil
}

func (c *churnChannel) changePrefetch() error {
	return c.Qos(pick(c.churner, []int{0, 1, 5, 50}), 0, c.oneIn(3))
}

func (c *churnChannel) endTransaction() error {
	if !c.transactional {
		return nil
	}
	if c.oneIn(3) {
		// The rejected deliveries are outstanding again too, so a multiple ack would cover more than is held.
		c.held, c.uncommitted, c.seen = append(c.held, c.uncommitted...), nil, 0
		return c.TxRollback()
	}
	c.commitAcks()
	return c.TxCommit()
}
