// Package shovel reads a shovel of RabbitMQ or LavinMQ, and says which link does its work.
// It does no I/O, and none of its errors or reasons holds a password.
package shovel

import (
	"cmp"
	"crypto/sha256"
	"encoding/json"
	"errors"
	"fmt"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"

	"runnel/internal/config"
)

const (
	// Component is the kind of parameter that shovels are.
	Component = "shovel"
	// QueuePrefix starts the name of the queue that collects a src-exchange. No client can declare such a name.
	QueuePrefix = "amq.shovel."

	// Never and QueueLength are the values of DeleteAfter that are no count.
	Never, QueueLength = -1, -2

	linkPrefix = "shovel."
	// maxLabelBytes leaves room in a link's name for its prefix and a digest.
	maxLabelBytes = 40
	maxNameBytes  = 255
)

// Shovel is one that is well formed.
type Shovel struct {
	VHost, Name         string
	Source, Destination End
	// Link does the work. Between two local ends it has no URL, and names the source.
	Link config.Forward
	// DeleteAfter is how many messages it moves before it deletes itself.
	DeleteAfter int64

	// Unsupported is why it does not run, or "".
	Unsupported string
	// Ignored names the settings that it runs without.
	Ignored []string
}

// IsLocal reports whether both ends are this broker.
func (s *Shovel) IsLocal() bool { return s.Source.Local && s.Destination.Local }

// refuse keeps the first reason.
func (s *Shovel) refuse(format string, args ...any) {
	s.Unsupported = cmp.Or(s.Unsupported, fmt.Sprintf(format, args...))
}

// Parse reads the value of a parameter. The config says which URIs mean this broker.
func Parse(vhost, name, value string, cfg *config.Config) (*Shovel, error) {
	var f fields
	if json.Unmarshal([]byte(value), &f.left) != nil || f.left == nil {
		return nil, errors.New("a shovel's value must be an object")
	}
	s := &Shovel{VHost: vhost, Name: name, Link: config.DefaultForward()}
	// As in RabbitMQ, a stream's retention does not wait for a shovel.
	s.Link.Name, s.Link.KeepUnsent = LinkName(vhost, name), false
	s.Source = s.readEnd(&f, "src", &cfg.AMQP)
	s.Destination = s.readEnd(&f, "dest", &cfg.AMQP)
	s.readOptions(&f)
	if s.Unsupported == "" && s.Source.Queue == "" && s.Source.Exchange == nil {
		f.fail("it needs src-queue or src-exchange")
	}
	if f.err != nil {
		return nil, f.err
	}
	s.chooseLink()
	if s.Unsupported == "" && !s.IsLocal() {
		if err := s.Link.Check(cfg.Limits.MaxFilterTerms); err != nil {
			s.refuse("it makes no sound link: %v", err)
		}
	}
	return s, nil
}

// LinkName returns the name of a shovel's link, which is unique among all virtual hosts.
func LinkName(vhost, name string) string {
	label := strings.Map(func(r rune) rune {
		if r < utf8.RuneSelf && (unicode.IsLetter(r) || unicode.IsDigit(r)) || r == '.' || r == '-' {
			return r
		}
		return '_'
	}, name)
	if vhost == "/" && label == name && len(name) <= maxLabelBytes {
		return linkPrefix + name
	}
	digest := sha256.Sum256([]byte(vhost + "\x00" + name))
	return fmt.Sprintf("%s%.*s.%x", linkPrefix, maxLabelBytes, label, digest[:6])
}

func (s *Shovel) readOptions(f *fields) {
	switch mode := f.text("ack-mode"); mode {
	case "", "on-confirm", "on-publish", "no-ack": // a link always waits for the confirm
	default:
		f.fail("ack-mode is %.40q; it must be on-confirm, on-publish or no-ack", mode)
	}
	// A link sizes its own window, and has its own back-off.
	for _, tuning := range []string{"prefetch-count", "src-prefetch-count", "reconnect-delay"} {
		f.take(tuning)
	}
	for _, header := range []string{"add-forward-headers", "dest-add-forward-headers", "dest-add-timestamp-header"} {
		if f.flag(header) {
			s.Ignored = append(s.Ignored, header)
		}
	}
	s.readDeleteAfter(f)
	s.readConsumerArguments(f)
	if name := f.firstLeft(); name != "" {
		s.refuse("a link has nothing like its %.40q", name)
	}
}

func (s *Shovel) readDeleteAfter(f *fields) {
	current, old := string(f.take("src-delete-after")), string(f.take("delete-after"))
	switch text := strings.Trim(cmp.Or(current, old), `"`); text {
	case "", "never":
		s.DeleteAfter = Never
	case "queue-length":
		s.DeleteAfter = QueueLength
	default:
		count, err := strconv.ParseUint(text, 10, 63)
		if err != nil {
			f.fail("src-delete-after must be never, queue-length or a number")
		}
		s.DeleteAfter = int64(count)
	}
}

func (s *Shovel) readConsumerArguments(f *fields) {
	var arguments fields
	if raw := f.object("src-consumer-args"); raw != nil {
		_ = json.Unmarshal(raw, &arguments.left) // it is an object
	}
	if arguments.take("x-priority") != nil {
		s.Ignored = append(s.Ignored, "x-priority")
	}
	if offset := arguments.take("x-stream-offset"); offset != nil && string(offset) != `"first"` {
		s.refuse(`a shovel starts at a stream's oldest message, so x-stream-offset can only be "first"`)
	}
	if name := arguments.firstLeft(); name != "" {
		s.refuse("its src-consumer-args have %.40q; to filter a stream, use [[forward]] in the config", name)
	}
}

// chooseLink makes a push of a shovel from here, and a pull of one to here.
func (s *Shovel) chooseLink() {
	from, to, link := &s.Source, &s.Destination, &s.Link
	link.VHost, link.Queue = from.VHost, from.Queue
	if from.Exchange != nil {
		link.Queue = QueuePrefix + strings.TrimPrefix(link.Name, linkPrefix)
	}
	link.Exchange, link.RoutingKey = to.Exchange, to.Key
	if to.Queue != "" {
		link.Exchange, link.RoutingKey = new(""), &to.Queue
	}
	far := to
	if !from.Local {
		far, link.Direction, link.VHost = from, config.Pull, to.VHost
	}
	if !far.Local {
		link.URLs, link.CAFile, link.CertFile, link.KeyFile = far.urls, far.caFile, far.certFile, far.keyFile
	}
	switch {
	case !from.Local && !to.Local:
		s.refuse("neither end is this broker; write the URI of the one that is with no host, as amqp:// or amqp:///VHOST")
	case !from.Local && from.Exchange != nil:
		s.refuse("a link declares nothing on another broker; bind a queue to src-exchange there, and name it in src-queue")
	case s.DeleteAfter != Never && !s.IsLocal():
		s.refuse("src-delete-after works only within this broker; leave it out, and delete the shovel when it is done")
	case s.DeleteAfter == QueueLength && from.Exchange != nil:
		s.refuse("an exchange has no queue-length")
	}
}

// fields are those of an object that are yet to be read, and the first fault among the others.
type fields struct {
	left map[string]json.RawMessage
	err  error
}

func (f *fields) fail(format string, args ...any) {
	if f.err == nil {
		f.err = fmt.Errorf(format, args...)
	}
}

// take returns nil for a field that is absent or null.
func (f *fields) take(name string) json.RawMessage {
	value := f.left[name]
	delete(f.left, name)
	if string(value) == "null" {
		return nil
	}
	return value
}

// name returns nil only if there is no such field.
func (f *fields) name(key string) (name *string) {
	if value := f.take(key); value != nil && (json.Unmarshal(value, &name) != nil || len(*name) > maxNameBytes) {
		f.fail("%s must be a string of up to %d bytes", key, maxNameBytes)
		return nil
	}
	return name
}

func (f *fields) text(key string) string { return *cmp.Or(f.name(key), new("")) }

func (f *fields) flag(key string) bool {
	word := strings.Trim(string(f.take(key)), `"`)
	if word != "" && word != "true" && word != "false" {
		f.fail("%s must be true or false", key)
	}
	return word == "true"
}

func (f *fields) object(key string) json.RawMessage {
	value := f.take(key)
	if isEmpty(value) {
		return nil
	}
	if value[0] != '{' {
		f.fail("%s must be an object", key)
		return nil
	}
	return value
}

// firstLeft names a field that nobody has read and that has a value, or is "".
func (f *fields) firstLeft() (first string) {
	for name, value := range f.left {
		if !isEmpty(value) && string(value) != "false" && (first == "" || name < first) {
			first = name
		}
	}
	return first
}

// isEmpty knows that Erlang writes an empty object as [].
func isEmpty(value json.RawMessage) bool {
	switch strings.Join(strings.Fields(string(value)), "") {
	case "", "null", `""`, "{}", "[]":
		return true
	}
	return false
}
