package args

import (
	"fmt"
	"math"
	"slices"
	"strings"
	"time"

	"runnel/amqp"
	"runnel/internal/broker/errs"
	"runnel/internal/units"
)

// Unset stands for a number that was not given.
const Unset = -1

// Name tells an empty name from none.
type Name struct {
	Text  string
	Given bool
}

// Value is void if it was not given.
func (n Name) Value() amqp.Value {
	if !n.Given {
		return amqp.Void()
	}
	return amqp.String(n.Text)
}

// Parser reads the arguments of one table, and keeps the first fault that it meets.
type Parser struct {
	Table amqp.Table
	// Lenient takes a string for a number or a flag, as streams do.
	Lenient bool
	Err     error
}

// NewParser starts with a fault if the table is too large to keep.
func NewParser(table amqp.Table) *Parser { return &Parser{Table: table, Err: CheckSize(table)} }

// Next returns an argument, and whether it is there to be judged.
func (p *Parser) Next(name string) (Arg, bool) {
	arg := Lookup(p.Table, name)
	return arg, p.Err == nil && arg.Given()
}

// Forbid refuses an argument whatever its value.
func (p *Parser) Forbid(name, accepted string) {
	if arg, given := p.Next(name); given {
		p.Err = arg.Refuse(accepted)
	}
}

// Choice returns the first choice if the argument is absent.
func (p *Parser) Choice(name string, choices ...string) string {
	arg, given := p.Next(name)
	text, _ := arg.Text()
	if i := slices.Index(choices, text); i >= 0 {
		return choices[i]
	}
	if given {
		p.Err = arg.Refuse(`one of "` + strings.Join(choices, `", "`) + `"`)
	}
	return choices[0]
}

// Number returns Unset if the argument is absent.
func (p *Parser) Number(name string, lowest, highest int64) int64 {
	arg, given := p.Next(name)
	if !given {
		return Unset
	}
	_, isText := arg.Text()
	n, ok := arg.Number()
	switch {
	case ok && (p.Lenient || !isText) && n >= lowest && n <= highest:
	case highest == math.MaxInt64:
		p.Err = errs.Invalid.Errorf("%s is %s; it must be a whole number, %d or more", name, arg.Value, lowest)
	default:
		p.Err = errs.Invalid.Errorf("%s is %s; it must be a whole number from %d to %d", name, arg.Value, lowest, highest)
	}
	return n
}

// Age returns zero if the argument is absent.
func (p *Parser) Age(name string) time.Duration {
	arg, given := p.Next(name)
	if !given {
		return 0
	}
	text, _ := arg.Text()
	age, err := units.ParseAge(text)
	if err != nil {
		p.Err = arg.Refuse(`a whole number above 0 and a unit (Y, M, D, h, m or s), such as "7D"`)
	}
	return age
}

func (p *Parser) Name(name string) Name {
	arg, given := p.Next(name)
	text, ok := arg.Text()
	if given && (!ok || len(text) > math.MaxUint8) {
		p.Err = arg.Refuse("a string of at most 255 bytes")
	}
	return Name{text, given}
}

// Names reads a comma-separated list, or an array of names taken as they are. The
// result is sorted. It is nil if the argument is absent, and empty if it names nothing.
func (p *Parser) Names(name, what string, limit int) []string {
	arg, given := p.Next(name)
	if !given {
		return nil
	}
	names := []string{}
	text, valid := arg.Text()
	for part := range strings.SplitSeq(text, ",") {
		if trimmed := strings.TrimSpace(part); trimmed != "" {
			names = append(names, trimmed)
		}
	}
	if array, ok := arg.Value.Array(); ok {
		valid = true
		for value := range array.All() {
			item, _ := value.Bytes()
			names = append(names, string(item))
		}
	}
	slices.Sort(names)
	names = slices.Compact(names)
	if !valid || len(names) > limit || slices.ContainsFunc(names, func(name string) bool { return name == "" || len(name) > math.MaxUint8 }) {
		p.Err = arg.Refuse(fmt.Sprintf("up to %d %s names of 1 to 255 bytes, as an array or separated by commas", limit, what))
	}
	return names
}

func (p *Parser) Flag(name string) bool {
	arg, given := p.Next(name)
	set, ok := arg.Value.Bool()
	if text, _ := arg.Text(); p.Lenient && (text == "true" || text == "false") {
		return text == "true"
	}
	if given && !ok {
		p.Err = arg.Refuse("a boolean")
	}
	return set
}
