package access

import (
	"cmp"
	"errors"
	"regexp"
	"regexp/syntax"
	"strings"
	"sync"
)

const (
	everything      = ".*"
	maxPatternBytes = 4096
	exceptPrefix    = "^(?!"
)

// Right is one of the three things that a permission allows.
type Right int

const (
	// Configure is declaring and deleting.
	Configure Right = iota
	// Write is putting messages in.
	Write
	// Read is taking messages out.
	Read
)

func (r Right) String() string { return [...]string{"configure", "write", "read"}[r] }

// Permission lets a user into a virtual host. Each pattern is a regular expression
// that is sought anywhere in a queue's or an exchange's name. "" allows nothing.
type Permission struct {
	User, VHost            string
	Configure, Write, Read string
}

func (p Permission) patterns() [3]string { return [...]string{p.Configure, p.Write, p.Read} }

// Validate says which pattern is at fault, if any.
func (p Permission) Validate() error {
	for right, text := range p.patterns() {
		if err := checkPattern(Right(right).String(), text, text); err != nil {
			return err
		}
	}
	return nil
}

// checkPattern takes a pattern as it was given, and with its variables filled in.
func checkPattern(what, text, expanded string) error {
	if len(text) > maxPatternBytes {
		return refusal("the %s pattern takes %d bytes; the limit is %d", what, len(text), maxPatternBytes)
	}
	if instructions(expanded) > maxInstructions {
		return refusal("the %s pattern %.64q is too large once its repeats are spelled out; the limit is %d parts", what, text, maxInstructions)
	}
	if _, err := compile(expanded); err != nil {
		return refusal("the %s pattern %.64q is not valid: %s", what, text, explain(err))
	}
	return nil
}

func explain(err error) string {
	fault, ok := errors.AsType[*syntax.Error](err)
	switch {
	case !ok:
		return err.Error()
	case fault.Code == syntax.ErrInvalidPerlOp, fault.Code == syntax.ErrInvalidNamedCapture:
		return "the only look-around supported is one ^(?!...) at the start"
	}
	return fault.Code.String()
}

// grant is a permission whose patterns are compiled when first needed, since
// most of a fleet's users may be offline.
type grant struct {
	Permission
	compiled func() [3]pattern
}

func newGrant(p Permission) *grant {
	return &grant{p, sync.OnceValue(func() (compiled [3]pattern) {
		for right, text := range p.patterns() {
			compiled[right], _ = compile(text) // one that fails allows nothing
		}
		return compiled
	})}
}

// pattern matches names. The zero pattern matches none.
type pattern struct {
	all           bool
	match, except *regexp.Regexp
}

func (p *pattern) allows(name string) bool {
	return p.all || p.match != nil && p.match.MatchString(name) && (p.except == nil || !p.except.MatchString(name))
}

func (p *pattern) allowsKey(key []byte) bool {
	return p.all || p.match != nil && p.match.Match(key) && (p.except == nil || !p.except.Match(key))
}

func compile(text string) (pattern, error) {
	if text == "" || text == everything {
		return pattern{all: text == everything}, nil
	}
	match, err := regexp.Compile(text)
	if rest, ok := strings.CutPrefix(text, exceptPrefix); ok {
		if p, ok := compileExcept(rest); ok {
			return p, nil
		}
	}
	return pattern{match: match}, err
}

// compileExcept takes what follows "^(?!". Go has no look-ahead, but RabbitMQ's
// users say "all but these" with this one, and it is the same as two expressions.
func compileExcept(text string) (pattern, bool) {
	for end := range len(text) {
		if text[end] != ')' {
			continue
		}
		if _, err := syntax.Parse("(?:"+text[:end+1], syntax.Perl); err != nil {
			continue // this parenthesis is escaped, or closes another
		}
		rest := text[end+1:]
		// The look-ahead would cover only the first of several alternatives.
		if whole, err := syntax.Parse("(x)"+rest, syntax.Perl); err != nil || whole.Op == syntax.OpAlternate {
			break
		}
		except, exceptErr := regexp.Compile("^(?:" + text[:end+1])
		match, matchErr := regexp.Compile("^(?:" + rest + ")")
		return pattern{match: match, except: except}, exceptErr == nil && matchErr == nil
	}
	return pattern{}, false
}

// Pattern is a regular expression in the syntax of permissions, for other uses.
type Pattern struct {
	compiled pattern
	// Cost is about how many bytes of memory it takes.
	Cost int64
}

// CompilePattern takes "" for every name. what names the pattern in an error.
func CompilePattern(what, text string) (Pattern, error) {
	if err := checkPattern(what, text, text); err != nil {
		return Pattern{}, err
	}
	compiled, err := compile(cmp.Or(text, everything))
	return Pattern{compiled, costOf(what, "", text)}, err
}

// Matches reports whether it is found anywhere in a name.
func (p *Pattern) Matches(name string) bool { return p.compiled.allows(name) }
