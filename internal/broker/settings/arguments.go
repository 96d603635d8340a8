package settings

import (
	"cmp"
	"math"
	"slices"
	"strings"

	"runnel/amqp"
	"runnel/internal/broker/args"
	"runnel/internal/broker/dedup"
	"runnel/internal/broker/errs"
	"runnel/internal/broker/message"
)

// The names of a queue's arguments.
const (
	ArgQueueType      = "x-queue-type"
	ArgMaxAge         = "x-max-age"
	ArgMaxLength      = "x-max-length"
	ArgMaxLengthBytes = "x-max-length-bytes"
	ArgSegmentBytes   = "x-stream-max-segment-size-bytes"
	ArgRetainFor      = "x-stream-retain-for"
	ArgKeepLast       = "x-stream-keep-last"
	ArgBookmark       = "x-stream-bookmark"
	ArgMessageTTL     = "x-message-ttl"
	ArgExpires        = "x-expires"
	ArgDeadExchange   = "x-dead-letter-exchange"
	ArgDeadKey        = "x-dead-letter-routing-key"
	ArgDeadStrategy   = "x-dead-letter-strategy"
	ArgOverflow       = "x-overflow"
	ArgDeliveryLimit  = "x-delivery-limit"
	ArgMaxPriority    = "x-max-priority"
	ArgSingleActive   = "x-single-active-consumer"
	// A consumer may have this one too.
	ArgConsumerTimeout = "x-consumer-timeout"
)

const maxRetainFor = 64

// argument is all that the broker knows about one argument of a queue.
type argument struct {
	name string
	// stream and classic say what each kind of queue makes of it.
	stream, classic treatment
	// changeable says that an operator may change it in a stream.
	changeable bool
	// policy gives it a policy key, which is its name without "x-". It can then change while
	// the queue runs, unless atOpen says that it is read only as the queue is opened.
	policy precedence
	atOpen bool
	// late says that format 1 ignored it, so a stored queue must open whatever its value.
	late bool
	// parse sets its field in s, also if it is absent. It may look at the fields of earlier rows.
	parse func(p *args.Parser, name string, s *Queue)
	// same is nil if a declare may differ in it from the queue.
	same func(a, b *Queue) bool
	// weaker reports whether it makes a queue keep less than is wanted. It is nil if it cannot.
	weaker func(has, wants *Queue) bool
}

type treatment int

const (
	applied treatment = iota
	// ignored is checked and kept, and has no effect.
	ignored
	refused
)

// arguments has a row for each. A new argument is a row here and a field in [Queue].
var arguments = []argument{
	{
		name: ArgQueueType,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.Type = p.Choice(name, TypeClassic, TypeQuorum, TypeStream)
			p.Lenient = s.IsStream()
		},
		same:   func(a, b *Queue) bool { return a.Type == b.Type },
		weaker: func(has, wants *Queue) bool { return wants.IsStream() && !has.IsStream() },
	},
	limit(argument{name: ArgMaxLength, changeable: true, policy: lower}, 0, math.MaxInt64, func(s *Queue) *int64 { return &s.MaxLength }),
	limit(argument{name: ArgMaxLengthBytes, changeable: true, policy: lower}, 0, math.MaxInt64, func(s *Queue) *int64 { return &s.MaxLengthBytes }),
	{
		name: ArgMaxAge, classic: refused, changeable: true, policy: policyWins,
		parse: func(p *args.Parser, name string, s *Queue) { s.MaxAge = p.Age(name) },
		same:  func(a, b *Queue) bool { return a.MaxAge == b.MaxAge },
		weaker: func(has, wants *Queue) bool {
			return has.MaxAge > 0 && (wants.MaxAge == 0 || has.MaxAge < wants.MaxAge)
		},
	},
	{
		name: ArgRetainFor, classic: refused, changeable: true, policy: policyWins,
		parse: func(p *args.Parser, name string, s *Queue) { s.RetainFor = p.Names(name, "bookmark", maxRetainFor) },
		same:  func(a, b *Queue) bool { return slices.Equal(a.RetainFor, b.RetainFor) },
		weaker: func(has, wants *Queue) bool {
			return slices.ContainsFunc(wants.RetainFor, func(name string) bool { return !slices.Contains(has.RetainFor, name) })
		},
	},
	{
		name: ArgKeepLast, classic: refused, changeable: true,
		parse:  func(p *args.Parser, name string, s *Queue) { s.KeepLast = p.Flag(name) },
		same:   func(a, b *Queue) bool { return a.KeepLast == b.KeepLast },
		weaker: func(has, wants *Queue) bool { return wants.KeepLast && !has.KeepLast },
	},
	{
		name: ArgBookmark, classic: ignored, late: true, policy: policyWins,
		parse: func(p *args.Parser, name string, s *Queue) { s.Bookmark = p.Name(name).Text },
		same:  func(a, b *Queue) bool { return a.Bookmark == b.Bookmark },
	},
	{
		name: ArgSegmentBytes, classic: refused, policy: policyWins, atOpen: true,
		parse: func(p *args.Parser, name string, s *Queue) { s.SegmentBytes = p.Number(name, 1, math.MaxInt64) },
		same:  func(a, b *Queue) bool { return a.SegmentBytes == b.SegmentBytes },
	},
	limit(argument{name: ArgMessageTTL, stream: ignored, policy: lower}, 0, message.MaxTTLMillis, func(s *Queue) *int64 { return &s.MessageTTLMillis }),
	limit(argument{name: ArgExpires, stream: refused, policy: lower}, 1, message.MaxTTLMillis, func(s *Queue) *int64 { return &s.ExpiresMillis }),
	{
		name: ArgDeadExchange, stream: refused, policy: argumentWins,
		parse: func(p *args.Parser, name string, s *Queue) { s.DeadExchange = p.Name(name) },
		same:  func(a, b *Queue) bool { return a.DeadExchange == b.DeadExchange },
		weaker: func(has, wants *Queue) bool {
			return wants.DeadExchange.Given && has.DeadExchange != wants.DeadExchange
		},
	},
	{
		name: ArgDeadKey, stream: refused, policy: argumentWins,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.DeadKey = p.Name(name)
			if !s.DeadExchange.Given {
				p.Forbid(name, "given with "+ArgDeadExchange)
			}
		},
		same:   func(a, b *Queue) bool { return a.DeadKey == b.DeadKey },
		weaker: func(has, wants *Queue) bool { return wants.DeadExchange.Given && has.DeadKey != wants.DeadKey },
	},
	{
		name: ArgOverflow, stream: refused, policy: policyWinsIfQuorum,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.Overflow = p.Choice(name, DropHead, RejectPublish, RejectPublishDLX)
		},
		same:   func(a, b *Queue) bool { return a.Overflow == b.Overflow },
		weaker: func(has, wants *Queue) bool { return wants.Overflow != DropHead && has.Overflow == DropHead },
	},
	limit(argument{name: ArgDeliveryLimit, stream: refused, policy: lower}, args.Unset, math.MaxInt64, func(s *Queue) *int64 { return &s.DeliveryLimit }),
	{
		name: ArgMaxPriority, stream: refused,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.MaxPriority = max(p.Number(name, 0, math.MaxUint8), 0)
		},
		same: func(a, b *Queue) bool { return a.MaxPriority == b.MaxPriority },
	},
	{
		name:  ArgSingleActive,
		parse: func(p *args.Parser, name string, s *Queue) { s.SingleActive = p.Flag(name) },
		same:  func(a, b *Queue) bool { return a.SingleActive == b.SingleActive },
	},
	{
		name: ArgDeadStrategy, stream: refused, policy: argumentWins,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.DeadLettersWait = p.Choice(name, "at-most-once", "at-least-once") == "at-least-once"
		},
	},
	{
		name: ArgConsumerTimeout, late: true, policy: lower,
		parse: func(p *args.Parser, name string, s *Queue) {
			s.ConsumerTimeoutMillis = p.Number(name, 1, message.MaxTTLMillis)
		},
		same: func(a, b *Queue) bool { return a.ConsumerTimeoutMillis == b.ConsumerTimeoutMillis },
	},
	cacheArgument(dedup.ArgOn), cacheArgument(dedup.ArgSize), cacheArgument(dedup.ArgTTL), cacheArgument(dedup.ArgHeader),
	{
		name: "x-queue-mode", stream: ignored, classic: ignored,
		parse: func(p *args.Parser, name string, _ *Queue) { p.Choice(name, "default", "lazy") },
	},
}

// limit completes the row of a number by which a queue keeps less, the lower it is.
func limit(a argument, lowest, highest int64, field func(*Queue) *int64) argument {
	a.parse = func(p *args.Parser, name string, s *Queue) { *field(s) = p.Number(name, lowest, highest) }
	a.same = func(a, b *Queue) bool { return *field(a) == *field(b) }
	a.weaker = func(has, wants *Queue) bool {
		return *field(has) != args.Unset && (*field(wants) == args.Unset || *field(has) < *field(wants))
	}
	return a
}

// cacheArgument is the row of one of those for de-duplication, which are read together.
func cacheArgument(name string) argument {
	return argument{
		name: name, late: true,
		parse: func(p *args.Parser, name string, s *Queue) {
			if name == dedup.ArgOn {
				s.Dedup = dedup.Parse(p, false)
			}
		},
		same: func(a, b *Queue) bool { return a.Dedup.Difference(b.Dedup) != name },
	}
}

// parseLate takes an argument that is at fault as absent.
func (a *argument) parseLate(p *args.Parser, s *Queue) {
	p.Err = nil
	a.parse(p, a.name, s)
	if p.Err != nil {
		s.Unusable = cmp.Or(s.Unusable, p.Err)
		a.parse(new(args.Parser), a.name, s)
	}
}

func (a *argument) treatmentIn(s *Queue) treatment {
	if s.IsStream() {
		return a.stream
	}
	return a.classic
}

func (s *Queue) parse(p *args.Parser) error {
	lenient := &args.Parser{Table: p.Table, Lenient: true}
	for _, a := range arguments {
		switch {
		case a.treatmentIn(s) != refused:
		case s.IsStream():
			p.Forbid(a.name, "left out for a stream, which is limited by x-max-age, x-max-length or x-max-length-bytes")
		default:
			p.Forbid(a.name, `left out unless x-queue-type is "stream"`)
		}
		if a.late {
			a.parseLate(lenient, s)
		} else {
			a.parse(p, a.name, s)
		}
	}
	s.unlimited = s.DeliveryLimit == args.Unset && args.Lookup(p.Table, ArgDeliveryLimit).Given()
	return p.Err
}

// Difference returns the first argument in which a declare differs from the queue, or "".
// Policies play no part, and what an operator has changed is no longer the clients' to say.
func (s *Queue) Difference(declared *Queue) string {
	for _, a := range arguments {
		if !s.Changed(a.name) && a.same != nil && !a.same(s.own, declared.own) {
			return a.name
		}
	}
	return ""
}

// Changed reports whether an operator has set or removed an argument.
func (s *Queue) Changed(name string) bool {
	_, changed := s.sources.Changed.Lookup(name)
	return changed
}

// Weakness returns the first argument by which the queue keeps less than is wanted, or "".
func (s *Queue) Weakness(wanted *Queue) string {
	for _, a := range arguments {
		if a.weaker != nil && a.weaker(s.own, wanted.own) {
			return a.name
		}
	}
	return ""
}

// IdleArguments names those of a valid queue's arguments that change nothing here.
func IdleArguments(declared amqp.Table) []string {
	s := new(Queue)
	_ = s.parse(args.NewParser(declared)) // they are valid
	return args.NamesBesides(declared, namesWhere(func(a *argument) bool { return a.treatmentIn(s) == applied })...)
}

// MergeChanges adds an operator's changes to the earlier ones, or names one that is not allowed.
func MergeChanges(earlier, changes amqp.Table) (amqp.Table, error) {
	changeable := namesWhere(func(a *argument) bool { return a.changeable })
	merged := slices.Clone(earlier)
	for name, value := range changes.All() {
		if !slices.Contains(changeable, string(name)) {
			return nil, errs.Invalid.Errorf("%s cannot be changed; only %s can", errs.Quote(string(name)), strings.Join(changeable, ", "))
		}
		merged = args.Without(merged, string(name)).With(string(name), value)
	}
	return merged, nil
}

// namesWhere returns them in order.
func namesWhere(chosen func(*argument) bool) (names []string) {
	for _, a := range arguments {
		if chosen(&a) {
			names = append(names, a.name)
		}
	}
	slices.Sort(names)
	return names
}

// ArgumentNames returns those of all the arguments that a queue or a stream knows, in order.
func ArgumentNames() []string { return namesWhere(func(*argument) bool { return true }) }
