package access

import (
	"regexp/syntax"
	"strings"
)

// What permissions take of the memory. Their text is kept as parsed and as stored, and
// their patterns are compiled once their user connects.
const (
	grantBytes, textFactor        = 384, 4
	regexpBytes, instructionBytes = 768, 96
	// maxInstructions is far more than a pattern of maxPatternBytes needs without counted repeats.
	maxInstructions = 4 * maxPatternBytes
)

// Cost returns about how many bytes of memory the permission takes, or 0 for the zero value.
func (p Permission) Cost() int64 { return costOf(p.User, p.VHost, p.Configure, p.Write, p.Read) }

// Cost is like [Permission.Cost].
func (p TopicPermission) Cost() int64 {
	return costOf(p.User, p.VHost+p.Exchange, p.expand(p.Write, ""), p.expand(p.Read, ""))
}

func costOf(user, names string, patterns ...string) int64 {
	if user == "" {
		return 0
	}
	bytes := grantBytes + textFactor*(len(user)+len(names))
	for _, text := range patterns {
		if text != "" && text != everything {
			bytes += regexpBytes + textFactor*len(text) + instructionBytes*instructions(text)
		}
	}
	return int64(bytes)
}

// instructions tells about how long a pattern's program is, without compiling it.
func instructions(text string) int {
	if rest, found := strings.CutPrefix(text, exceptPrefix); found {
		text = "(?:" + rest
	}
	tree, err := syntax.Parse(text, syntax.Perl)
	if err != nil {
		return 0
	}
	return sizeOf(tree)
}

func sizeOf(tree *syntax.Regexp) int {
	size := 1
	if tree.Op == syntax.OpLiteral {
		size = len(tree.Rune)
	}
	if tree.Op == syntax.OpCharClass {
		size += len(tree.Rune) / 8
	}
	for _, sub := range tree.Sub {
		size += sizeOf(sub)
	}
	if tree.Op == syntax.OpRepeat {
		size *= max(tree.Min, tree.Max, 1)
	}
	return min(size, 1<<20) // beyond every limit, and no product overflows
}

// Bytes returns the cost of all permissions and topic permissions.
func (d *Directory) Bytes() int64 { return d.bytes.Load() }
