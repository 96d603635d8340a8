package broker

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/units"
)

const (
	argQueueType      = "x-queue-type"
	argMaxAge         = "x-max-age"
	argMaxLength      = "x-max-length"
	argMaxLengthBytes = "x-max-length-bytes"
	argSegmentBytes   = "x-stream-max-segment-size-bytes"
	argRetainFor      = "x-stream-retain-for"
	argMessageTTL     = "x-message-ttl"
	argExpires        = "x-expires"
	argDeadExchange   = "x-dead-letter-exchange"
	argDeadKey        = "x-dead-letter-routing-key"
	argDeadStrategy   = "x-dead-letter-strategy"
	argOverflow       = "x-overflow"
	argDeliveryLimit  = "x-delivery-limit"
	argMaxPriority    = "x-max-priority"
	argSingleActive   = "x-single-active-consumer"

	typeClassic = "classic"
	typeQuorum  = "quorum"
	typeStream  = "stream"

	dropHead         = "drop-head"
	rejectPublish    = "reject-publish"
	rejectPublishDLX = "reject-publish-dlx"

	// maxArgumentsBytes bounds what one declare or bind makes the broker keep.
	maxArgumentsBytes = 16 << 10
	maxRetainFor      = 64
	maxSegmentBytes   = 1 << 30
	// maxTTLMillis is ten years, as in RabbitMQ.
	maxTTLMillis = 315_360_000_000
	unset        = -1
)

// notForStreams are the arguments that make sense only where reading removes messages.
var notForStreams = [...]string{argDeadExchange, argDeadKey, argDeadStrategy, argExpires, argOverflow, argDeliveryLimit, argMaxPriority}

// settings are the arguments of a queue that mean something to the broker. A
// number that was not given is unset.
type settings struct {
	queueType                 string
	maxLength, maxLengthBytes int64

	maxAge       time.Duration
	segmentBytes int64
	// retainFor is sorted. It is nil if not given, and empty if it names nobody.
	retainFor []string

	messageTTLMillis, expiresMillis int64
	deadExchange, deadKey           optionalName
	// deadLettersWait says that those with no route are held, not dropped.
	deadLettersWait            bool
	overflow                   string
	deliveryLimit, maxPriority int64
	singleActive               bool
}

// optionalName tells an empty name from none.
type optionalName struct {
	name  string
	given bool
}

// settingsParser keeps the first fault that it meets.
type settingsParser struct {
	arguments amqp.Table
	// lenient takes a string for a number or a flag, as streams do.
	lenient bool
	err     error
}

func parseSettings(arguments amqp.Table) (settings, error) {
	var s settings
	if err := checkArgumentsSize(arguments); err != nil {
		return s, err
	}
	p := settingsParser{arguments: arguments}
	s.queueType = p.choice(argQueueType, typeClassic, typeQuorum, typeStream)
	if p.lenient = s.queueType == typeStream; p.lenient {
		p.forbid("left out for a stream, which is limited by x-max-age, x-max-length or x-max-length-bytes", notForStreams[:]...)
	} else {
		p.forbid(`left out unless x-queue-type is "stream"`, argMaxAge, argSegmentBytes, argRetainFor)
	}
	s.maxLength = p.number(argMaxLength, 0, math.MaxInt64)
	s.maxLengthBytes = p.number(argMaxLengthBytes, 0, math.MaxInt64)
	s.maxAge = p.age(argMaxAge)
	s.segmentBytes = p.number(argSegmentBytes, 1, math.MaxInt64)
	s.retainFor = p.bookmarkNames(argRetainFor)
	s.messageTTLMillis = p.number(argMessageTTL, 0, maxTTLMillis)
	s.expiresMillis = p.number(argExpires, 1, maxTTLMillis)
	s.deadExchange, s.deadKey = p.name(argDeadExchange), p.name(argDeadKey)
	if !s.deadExchange.given {
		p.forbid("given with "+argDeadExchange, argDeadKey)
	}
	s.overflow = p.choice(argOverflow, dropHead, rejectPublish, rejectPublishDLX)
	s.deliveryLimit = p.number(argDeliveryLimit, unset, math.MaxInt64)
	s.maxPriority = max(p.number(argMaxPriority, 0, math.MaxUint8), 0)
	s.singleActive = p.flag(argSingleActive)
	s.deadLettersWait = p.choice(argDeadStrategy, "at-most-once", "at-least-once") == "at-least-once"
	// This changes nothing here, but a mistake in it is still a mistake.
	p.choice("x-queue-mode", "default", "lazy")
	return s, p.err
}

func checkArgumentsSize(arguments amqp.Table) error {
	if len(arguments) > maxArgumentsBytes {
		return refusal("the arguments take %d bytes; the limit is %d", len(arguments), maxArgumentsBytes)
	}
	return nil
}

// next returns an argument, and whether it is there to be judged.
func (p *settingsParser) next(name string) (argument, bool) {
	arg := lookup(p.arguments, name)
	return arg, p.err == nil && arg.given()
}

func (p *settingsParser) forbid(accepted string, names ...string) {
	for _, name := range names {
		if arg, given := p.next(name); given {
			p.err = arg.refuse(accepted)
		}
	}
}

// choice returns the first choice if the argument is absent.
func (p *settingsParser) choice(name string, choices ...string) string {
	arg, given := p.next(name)
	text, _ := arg.text()
	if i := slices.Index(choices, text); i >= 0 {
		return choices[i]
	}
	if given {
		p.err = arg.refuse(`one of "` + strings.Join(choices, `", "`) + `"`)
	}
	return choices[0]
}

func (p *settingsParser) number(name string, lowest, highest int64) int64 {
	arg, given := p.next(name)
	if !given {
		return unset
	}
	_, isText := arg.text()
	n, ok := arg.number()
	switch {
	case ok && (p.lenient || !isText) && n >= lowest && n <= highest:
	case highest == math.MaxInt64:
		p.err = refusal("%s is %s; it must be a whole number, %d or more", name, arg.value, lowest)
	default:
		p.err = refusal("%s is %s; it must be a whole number from %d to %d", name, arg.value, lowest, highest)
	}
	return n
}

func (p *settingsParser) age(name string) time.Duration {
	arg, given := p.next(name)
	if !given {
		return 0
	}
	text, _ := arg.text()
	age, err := units.ParseAge(text)
	if err != nil {
		p.err = arg.refuse(`a whole number above 0 and a unit (Y, M, D, h, m or s), such as "7D"`)
	}
	return age
}

func (p *settingsParser) name(name string) optionalName {
	arg, given := p.next(name)
	text, ok := arg.text()
	if given && (!ok || len(text) > math.MaxUint8) {
		p.err = arg.refuse("a string of at most 255 bytes")
	}
	return optionalName{text, given}
}

// bookmarkNames reads a comma-separated list, or an array of names taken as they are.
func (p *settingsParser) bookmarkNames(name string) []string {
	arg, given := p.next(name)
	if !given {
		return nil
	}
	names := []string{}
	text, valid := arg.text()
	for part := range strings.SplitSeq(text, ",") {
		if part = strings.TrimSpace(part); part != "" {
			names = append(names, part)
		}
	}
	if array, ok := arg.value.Array(); ok {
		valid = true
		for value := range array.All() {
			item, _ := value.Bytes()
			names = append(names, string(item))
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if !valid || len(names) > maxRetainFor || slices.ContainsFunc(names, func(name string) bool { return name == "" || len(name) > math.MaxUint8 }) {
		p.err = arg.refuse(fmt.Sprintf("up to %d bookmark names of 1 to 255 bytes, as an array or separated by commas", maxRetainFor))
	}
	return names
}

func (p *settingsParser) flag(name string) bool {
	arg, given := p.next(name)
	set, ok := arg.value.Bool()
	if text, _ := arg.text(); p.lenient && (text == "true" || text == "false") {
		return text == "true"
	}
	if given && !ok {
		p.err = arg.refuse("a boolean")
	}
	return set
}

// checkLasting refuses what a stream or a quorum queue cannot be.
func checkLasting(declare *amqp.QueueDeclare, queueType string) error {
	kind := "a stream"
	if queueType == typeQuorum {
		kind = "a quorum queue"
	}
	switch {
	case queueType == typeClassic:
	case !declare.Durable:
		return refusal("durable is false; %s must be durable", kind)
	case declare.Exclusive:
		return refusal("exclusive is true; %s must not be exclusive", kind)
	case declare.AutoDelete:
		return refusal("auto-delete is true; %s must not be auto-delete", kind)
	case declare.Queue == "":
		return refusal("the queue name is empty; %s must have a name", kind)
	}
	return nil
}

// difference returns the first argument in which two queues' settings differ, or "".
func (s *settings) difference(other *settings, ignored amqp.Table) string {
	for _, field := range [...]struct {
		name string
		same bool
	}{
		{argQueueType, s.queueType == other.queueType},
		{argMaxLength, s.maxLength == other.maxLength},
		{argMaxLengthBytes, s.maxLengthBytes == other.maxLengthBytes},
		{argMaxAge, s.maxAge == other.maxAge},
		{argRetainFor, slices.Equal(s.retainFor, other.retainFor)},
		{argSegmentBytes, s.segmentBytes == other.segmentBytes},
		{argMessageTTL, s.messageTTLMillis == other.messageTTLMillis},
		{argExpires, s.expiresMillis == other.expiresMillis},
		{argDeadExchange, s.deadExchange == other.deadExchange},
		{argDeadKey, s.deadKey == other.deadKey},
		{argOverflow, s.overflow == other.overflow},
		{argDeliveryLimit, s.deliveryLimit == other.deliveryLimit},
		{argMaxPriority, s.maxPriority == other.maxPriority},
		{argSingleActive, s.singleActive == other.singleActive},
	} {
		if _, skip := ignored.Lookup(field.name); !field.same && !skip {
			return field.name
		}
	}
	return ""
}
