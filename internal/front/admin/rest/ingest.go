package rest

import (
	"bytes"
	"cmp"
	"encoding/json"
	"iter"
	"mime"
	"net/http"
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/queue"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/web"
)

const (
	// A batch is stored in parts, so that a failure or a disk alarm ends it early. A part
	// is as large as one read from an AMQP client.
	maxPartLines, maxPartBytes = 4096, 256 << 10
	// maxFailedRanges bounds the answer. The last range then takes in all the rest.
	maxFailedRanges = 100

	persistent = 2
)

// jsonLinesTypes are the names in use, since the format has no registered one.
var jsonLinesTypes = []string{"application/x-ndjson", "application/ndjson", "application/jsonl", "application/x-jsonl", "application/jsonlines", "application/x-jsonlines", "application/json-lines"}

// ingest stores a request's body, or each of its lines, for a device that only has HTTP.
func ingest(r *web.Request) error {
	if r.Broker == nil {
		return r.PassToLeader(maxPublishBytes)
	}
	options, contentType := r.Query(), r.Header.Get("Content-Type")
	options.Only("lines", "mandatory")
	mediaType, _, _ := mime.ParseMediaType(contentType) // a raw body may claim any
	isBatch := options.Flag("lines") || slices.Contains(jsonLinesTypes, mediaType)
	if isBatch {
		contentType = "application/json"
	}
	properties, err := convert.EncodeProperties(&api.Properties{ContentType: contentType, DeliveryMode: persistent})
	in := ingestion{request: r, template: *broker.NewPublication(exchangeName(r, "exchange"), r.PathValue("key"), properties, nil)}
	// The default exchange has no subscribers that come and go, so there no route is a wrong name.
	in.template.Mandatory = options.Flag("mandatory") || len(in.template.Exchange) == 0
	if err = cmp.Or(options.Err, err); err != nil {
		return err
	}
	return r.InSession(func(_ *broker.VHost, session *broker.Session) error {
		in.publisher = session.NewPublisher(false)
		// What can be refused is, before the device spends its link on the body.
		if _, err := in.prepare(nil); err != nil {
			return err
		}
		if err := in.checkRoom(); err != nil {
			return err
		}
		_ = in.publisher.Flush() // it forgets the route, which may change meanwhile
		if isBatch {
			return in.storeLines()
		}
		return in.storeBody()
	})
}

// ingestion is one request's messages on their way in.
type ingestion struct {
	request   *web.Request
	publisher *broker.Publisher
	template  broker.Publication
	result    api.Ingested
	// failed holds the lines that are not known to be stored.
	failed []api.LineRange
}

func (in *ingestion) prepare(body []byte) (broker.Publication, error) {
	pub := in.template
	pub.Body = body
	if err := in.publisher.Prepare(&pub); err != nil {
		return pub, err
	}
	if pub.Returned() {
		return pub, web.NotFound("no queue takes the key %q from the exchange %q", pub.Key, in.request.PathValue("exchange"))
	}
	in.result.Routed = len(pub.Queues) > 0
	return pub, nil
}

func (in *ingestion) checkRoom() error {
	if err := in.request.Broker.Healthy(); err != nil {
		return errs.Exhausted.Errorf("%v", err)
	}
	return nil
}

func (in *ingestion) storeBody() error {
	r := in.request
	if err := in.checkSize(max(r.ContentLength, 0)); err != nil {
		return err
	}
	body, err := r.ReadBody(min(r.Node.Config.Limits.MaxMessageSize, maxPublishBytes))
	if err != nil {
		return err
	}
	if err := in.storePart([]line{{1, body}}); err != nil {
		return err
	}
	return r.Reply(in.result)
}

func (in *ingestion) checkSize(bodyBytes int64) error {
	if err := in.request.Broker.CheckSizes(uint64(bodyBytes), 0); err != nil {
		return api.Errorf(http.StatusRequestEntityTooLarge, "%s", web.Explain(err).Reason)
	}
	return nil
}

func (in *ingestion) storeLines() error {
	text, err := in.request.ReadBody(maxPublishBytes)
	if err != nil {
		return err
	}
	text, err = convert.PlainText(text)
	if err != nil {
		return web.BadRequest("%v; nothing was stored", err)
	}
	lastLine := 0
	for l := range jsonLines(text) {
		if err := cmp.Or(checkJSON(l.text), in.checkSize(int64(len(l.text)))); err != nil {
			refusal := web.Explain(err)
			return api.Errorf(refusal.Status, "line %d: %s; nothing was stored", l.number, refusal.Reason)
		}
		lastLine = l.number
	}
	for part := range parts(jsonLines(text)) {
		if err := in.storePart(part); err != nil {
			return in.explainFailure(err, part[len(part)-1].number, lastLine)
		}
	}
	return in.request.Reply(in.result)
}

func checkJSON(text []byte) error {
	if json.Valid(text) {
		return nil
	}
	return web.BadRequest("each line must be one whole JSON value: %v", json.Unmarshal(text, new(json.RawMessage)))
}

// explainFailure adds what became of the lines, of which those after tried were never begun.
func (in *ingestion) explainFailure(err error, tried, lastLine int) error {
	if tried < lastLine {
		in.fail(tried+1, lastLine, in.failed[len(in.failed)-1].Last == tried)
	}
	cause := web.Explain(err)
	explained := api.Errorf(cause.Status, "%s; %d lines were stored, and line %d is the first that failed", cause.Reason, in.result.Published, in.failed[0].First)
	explained.Published, explained.FailedLines = &in.result.Published, in.failed
	return explained
}

// fail notes lines. follows says that only blank ones lie between them and the last that failed.
func (in *ingestion) fail(first, last int, follows bool) {
	if n := len(in.failed); n > 0 && (follows || n == maxFailedRanges) {
		in.failed[n-1].Last = last
		return
	}
	in.failed = append(in.failed, api.LineRange{First: first, Last: last})
}

// storePart returns when the confirms would have come. With an error, some lines have failed.
func (in *ingestion) storePart(part []line) error {
	confirms := queue.NewConfirms(nil)
	err := cmp.Or(in.request.Context().Err(), in.checkRoom())
	for i := 0; i < len(part) && err == nil; i++ {
		var pub broker.Publication
		pub, err = in.prepare(part[i].text)
		if err == nil {
			in.publisher.Add(&pub, confirms)
		}
	}
	_ = in.publisher.Flush() // the confirms tell of a failure
	err = cmp.Or(in.await(confirms), err)

	answered, lastFailed := 0, false
	answer := func(tag uint64, _, stored bool) {
		if stored {
			in.result.Published += int(tag) - answered
		} else {
			in.fail(part[answered].number, part[tag-1].number, lastFailed)
		}
		answered, lastFailed = int(tag), !stored
	}
	confirms.Answer(answer)
	if answered < len(part) {
		answer(uint64(len(part)), true, false)
	}
	switch {
	case len(in.failed) == 0:
		return nil
	case confirms.LeadLost():
		return errs.Unavailable.Errorf("%v; what was under way may or may not be stored", errs.ErrNotLeading)
	case err == nil:
		return errs.Exhausted.Errorf("a queue was full, or could not store a message")
	}
	return err
}

// await gives up only if the client does. A broker that stops still settles what it has taken.
func (in *ingestion) await(confirms *queue.Confirms) error {
	ctx := in.request.Context()
	for progress := confirms.Progress(); progress != nil; progress = confirms.Progress() {
		select {
		case <-progress:
		case <-ctx.Done():
			if !in.request.IsStopping() {
				return ctx.Err()
			}
			<-progress
		}
	}
	return nil
}

// line is one message of a batch. Its number counts blank lines too, as an editor does.
type line struct {
	number int
	text   []byte
}

// jsonLines yields the lines that are not blank. They may end in LF, CRLF or CR, none of
// which JSON has in a string. Files that were joined have a byte order mark at each seam.
func jsonLines(text []byte) iter.Seq[line] {
	return func(yield func(line) bool) {
		number := 0
		for upToLF := range bytes.Lines(text) {
			for piece := range bytes.SplitSeq(bytes.TrimRight(upToLF, "\r\n"), []byte("\r")) {
				number++
				piece = bytes.Trim(piece, " \t\ufeff")
				if len(piece) > 0 && !yield(line{number, piece}) {
					return
				}
			}
		}
	}
}

// parts yields runs of lines, each borrowed until the next.
func parts(lines iter.Seq[line]) iter.Seq[[]line] {
	return func(yield func([]line) bool) {
		var part []line
		size := 0
		for l := range lines {
			part, size = append(part, l), size+len(l.text)
			if len(part) < maxPartLines && size < maxPartBytes {
				continue
			}
			if !yield(part) {
				return
			}
			part, size = part[:0], 0
		}
		if len(part) > 0 {
			yield(part)
		}
	}
}
