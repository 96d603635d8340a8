package admin

import (
	"maps"
	"math"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
)

const (
	argQueueType = "x-queue-type"
	typeStream   = "stream"
)

// queues returns those in the virtual host of the path, or in all that the caller may see.
func (r *request) queues() ([]queue.Info, error) {
	listed, err := r.listed()
	if err != nil {
		return nil, err
	}
	return only(r.Broker.Queues(), func(q *queue.Info) bool { return listed(q.VHost) }), nil
}

// queue returns the queue in the path.
func (r *request) queue() (*broker.Queue, error) {
	v, err := r.vhost()
	if err != nil {
		return nil, err
	}
	return v.Inspect(r.PathValue("queue"))
}

// queueFor is queue for a caller who needs a right to it.
func (r *request) queueFor(right access.Right) (*broker.Queue, error) {
	if err := r.permitQueue(right); err != nil {
		return nil, err
	}
	return r.queue()
}

// countMessages adds a queue's messages. A stream's are all ready, acknowledged or not.
func countMessages(counts *api.MessageCounts, q *queue.Info) {
	counts.MessagesReady += q.Messages
	counts.MessagesUnacknowledged += q.Unacked
	counts.DeadLetters += q.DeadLetters.Count
	counts.Messages += q.Messages + q.DeadLetters.Count
	if q.Type != typeStream {
		counts.Messages += q.Unacked
	}
}

func (h *Handler) messageStats(vhost, name string, traffic *queue.Traffic, now time.Time) api.MessageStats {
	rate := func(kind string, value int64) api.Rate {
		return h.rates.of(counter{kind: kind, vhost: vhost, name: name}, value, h.started, now)
	}
	return api.MessageStats{
		Publish: traffic.Published, PublishDetails: rate("publish", traffic.Published),
		DeliverGet: traffic.Delivered, DeliverGetDetails: rate("deliver", traffic.Delivered),
		Ack: traffic.Acked, AckDetails: rate("ack", traffic.Acked),
		Redeliver: traffic.Redelivered, RedeliverDetails: rate("redeliver", traffic.Redelivered),
	}
}

func (h *Handler) describeQueue(q *queue.Info, now time.Time) api.Queue {
	described := api.Queue{
		Name: q.Name, VHost: q.VHost, Type: q.Type, Durable: q.Durable, AutoDelete: q.AutoDelete, Exclusive: q.Exclusive,
		Arguments: toJSON(q.Arguments), Node: h.node, State: "running", Problem: q.Fault, DeadLettersHeld: q.DeadLetters.Obstacle,
		DiskBytes: q.DiskBytes, Consumers: q.Consumers, MessageStats: h.messageStats(q.VHost, q.Name, &q.Traffic, now),
	}
	countMessages(&described.MessageCounts, q)
	if q.Fault != "" {
		described.State = "down"
	} else if q.Type == typeStream {
		described.Stream = &api.Stream{
			FirstOffset: q.FirstOffset, NextOffset: q.NextOffset, OldestTime: jsonTime(q.OldestTime), NewestTime: jsonTime(q.NewestTime),
			Segments: q.Segments, Retention: describeRetention(&q.Retention), DroppedUnread: q.DroppedUnread,
		}
	}
	return described
}

// jsonTime leaves out what only a very wrong clock could say, and RFC 3339 cannot.
func jsonTime(t time.Time) time.Time {
	if t = t.UTC(); t.Year() < 0 || t.Year() > 9999 {
		return time.Time{}
	}
	return t
}

func (h *Handler) listQueues(r *request) error {
	queues, err := r.queues()
	if err != nil {
		return err
	}
	now := time.Now()
	return replyList(r, queues, func(q *queue.Info) string { return q.Name },
		func(q *queue.Info) api.Queue { return h.describeQueue(q, now) })
}

func (h *Handler) getQueue(r *request) error {
	q, err := r.queue()
	if err != nil {
		return err
	}
	info := q.Info()
	described := h.describeQueue(&info, time.Now())
	described.ConsumerDetails = mapped(q.Consumers(), h.describeConsumer)
	return r.replyOne(described)
}

func queueDeclare(name string, settings *api.QueueSettings) (*broker.QueueSpec, error) {
	if name == "" {
		return nil, badRequest("the queue has no name")
	}
	if err := checkName("the queue's name", name); err != nil {
		return nil, err
	}
	table := api.Table{}
	maps.Copy(table, settings.Arguments)
	// As in RabbitMQ, the argument wins.
	if table[argQueueType] == nil && !isClassic(settings.Type) {
		table[argQueueType] = settings.Type
	}
	queueType, _ := table[argQueueType].(string)
	declare := &broker.QueueSpec{Name: name, Durable: !isClassic(queueType), AutoDelete: settings.AutoDelete}
	if settings.Durable != nil {
		declare.Durable = *settings.Durable
	}
	var err error
	declare.Arguments, err = toAMQP(table)
	return declare, err
}

func (h *Handler) putQueue(r *request) error {
	var settings struct {
		api.QueueSettings
		Exclusive bool `json:"exclusive"`
	}
	if err := r.decode(&settings); err != nil {
		return err
	}
	if settings.Exclusive {
		return badRequest("an exclusive queue needs an AMQP connection")
	}
	declare, err := queueDeclare(r.PathValue("queue"), &settings.QueueSettings)
	if err != nil {
		return err
	}
	return r.inSession(func(v *broker.VHost, session *broker.Session) error {
		_, missing := v.Inspect(declare.Name)
		_, err := session.DeclareQueue(declare)
		return r.replyPut(missing != nil, err)
	})
}

func (h *Handler) deleteQueue(r *request) error {
	options := r.query()
	ifUnused, ifEmpty := options.flag("if-unused"), options.flag("if-empty")
	if options.err != nil {
		return options.err
	}
	q, err := r.queueFor(access.Configure)
	if err == nil {
		err = r.checkShared(q)
	}
	if err == nil {
		err = q.Delete(ifUnused, ifEmpty)
	}
	return r.replyDone(err)
}

// checkShared keeps all but administrators away from the contents of a connection's own queue.
func (r *request) checkShared(q *broker.Queue) error {
	if q.Info().Exclusive && !r.isAdministrator() {
		return errs.Locked.Errorf("%s is exclusive to a connection", q)
	}
	return nil
}

// queueToRead returns the queue in the path, if the caller may have its messages.
func (r *request) queueToRead() (*broker.Queue, error) {
	q, err := r.queueFor(access.Read)
	if err != nil {
		return nil, err
	}
	if fault := q.Info().Fault; fault != "" {
		return nil, errs.Internal.Errorf("%s could not be opened: %s", q, fault)
	}
	return q, r.checkShared(q)
}

func (h *Handler) purgeQueue(r *request) error {
	q, err := r.queueToRead()
	if err == nil && q.IsStream() {
		err = r.permitQueue(access.Configure) // as in Session.Purge
	}
	if err == nil {
		_, err = q.Purge()
	}
	return r.replyDone(err)
}

func clampInt(n int64) int { return int(max(min(n, math.MaxInt32), math.MinInt32)) }

// stream returns the queue in the path, if it is a stream.
func (r *request) stream() (*broker.Queue, error) {
	q, err := r.queue()
	if err == nil && !q.IsStream() {
		err = badRequest("%s is not a stream", q)
	}
	return q, err
}
