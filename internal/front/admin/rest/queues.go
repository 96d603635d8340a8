package rest

import (
	"math"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

// queueFor returns the queue in the path, if the caller has the right to it.
func queueFor(r *web.Request, right access.Right) (*broker.Queue, error) {
	if err := r.PermitQueue(right); err != nil {
		return nil, err
	}
	return view.FindQueue(r)
}

var listQueues = list(view.FindQueues, func(q *queue.Info) string { return q.Name }, view.Queue)

func getQueue(r *web.Request) error {
	q, err := view.FindQueue(r)
	if err != nil {
		return err
	}
	info := q.Info()
	described := view.Queue(r, &info)
	described.Settings = convert.DescribeSettings(info.Settings)
	described.ConsumerDetails = convert.Map(q.Consumers(), func(c *queue.ConsumerInfo) api.Consumer { return view.Consumer(r, c) })
	return r.ReplyOne(described)
}

func putQueue(r *web.Request) error {
	var settings struct {
		api.QueueSettings
		Durable    *api.Flag `json:"durable"`
		AutoDelete api.Flag  `json:"auto_delete"`
		Exclusive  api.Flag  `json:"exclusive"`
	}
	if err := r.Decode(&settings); err != nil {
		return err
	}
	if settings.Exclusive {
		return web.BadRequest("an exclusive queue needs an AMQP connection")
	}
	settings.QueueSettings.Durable, settings.QueueSettings.AutoDelete = (*bool)(settings.Durable), bool(settings.AutoDelete)
	spec, err := convert.QueueSpec(r.PathValue("queue"), &settings.QueueSettings)
	if err != nil {
		return err
	}
	return r.InSession(func(v *broker.VHost, session *broker.Session) error {
		_, missing := v.Inspect(spec.Name)
		_, err := session.DeclareQueue(spec)
		return r.ReplyPut(missing != nil, err)
	})
}

func deleteQueue(r *web.Request) error {
	options := r.Query()
	ifUnused, ifEmpty := options.Flag("if-unused"), options.Flag("if-empty")
	if options.Err != nil {
		return options.Err
	}
	q, err := queueFor(r, access.Configure)
	if err == nil {
		err = checkShared(r, q)
	}
	if err == nil {
		err = q.Delete(ifUnused, ifEmpty)
	}
	return r.ReplyDone(err)
}

// checkShared keeps all but administrators away from the contents of a connection's own queue.
func checkShared(r *web.Request, q *broker.Queue) error {
	if q.Info().Exclusive && !r.IsAdministrator() {
		return errs.Locked.Errorf("%s is exclusive to a connection", q)
	}
	return nil
}

// queueToRead returns the queue in the path, if the caller may have its messages.
func queueToRead(r *web.Request) (*broker.Queue, error) {
	q, err := queueFor(r, access.Read)
	if err != nil {
		return nil, err
	}
	if fault := q.Info().Fault; fault != "" {
		return nil, errs.Internal.Errorf("%s could not be opened: %s", q, fault)
	}
	return q, checkShared(r, q)
}

func purgeQueue(r *web.Request) error {
	q, err := queueFor(r, access.Read)
	if err == nil {
		err = checkShared(r, q)
	}
	if err == nil && q.IsStream() {
		err = r.PermitQueue(access.Configure) // as in Session.Purge
	}
	if err == nil {
		_, err = q.Purge()
	}
	return r.ReplyDone(err)
}

// setPaused needs the right to read, with which a caller could take the messages from the consumers anyway.
func setPaused(paused bool) func(*web.Request) error {
	return func(r *web.Request) error {
		q, err := queueFor(r, access.Read)
		if err == nil {
			err = checkShared(r, q)
		}
		if err == nil && q.IsStream() {
			err = r.PermitQueue(access.Configure) // a reader of a stream can keep nothing from the others
		}
		if err == nil {
			err = q.SetPaused(paused)
		}
		return r.ReplyDone(err)
	}
}

func clampInt(n int64) int { return int(max(min(n, math.MaxInt32), math.MinInt32)) }

// findStream returns the queue in the path, if it is a stream.
func findStream(r *web.Request) (*broker.Queue, error) {
	q, err := view.FindQueue(r)
	if err == nil && !q.IsStream() {
		err = web.BadRequest("%s is not a stream", q)
	}
	return q, err
}
