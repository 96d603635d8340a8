package plan

import "runnel/internal/broker/errs"

// Effect is what an import does about one definition.
type Effect int

const (
	Created Effect = iota
	Updated
	Unchanged
)

func effectOf(exists, same bool) Effect {
	switch {
	case !exists:
		return Created
	case same:
		return Unchanged
	}
	return Updated
}

// Skipped is a sound definition that an import leaves out, and why.
type Skipped string

func (s Skipped) Error() string { return string(s) }

// Unsafe is Skipped for a definition without which messages could be lost, or
// access be wider than the file says.
type Unsafe string

func (u Unsafe) Error() string { return string(u) }

// listedAgain judges a definition that the import already has.
func listedAgain(same bool) (Effect, error) {
	if !same {
		return 0, errs.Invalid.Errorf("it is listed twice, with different settings")
	}
	return Unchanged, nil
}

// nameTaken judges a definition whose name is in use. The one that the broker has
// wins, since replacing a queue would lose its messages. field names any
// difference, and weaker one that is for the worse.
func nameTaken(field, weaker string, listedEarlier bool) (Effect, error) {
	switch {
	case field == "" || listedEarlier:
		return listedAgain(field == "")
	case weaker != "":
		return 0, Unsafe(stays(weaker))
	}
	return 0, Skipped(stays(field))
}

func stays(field string) string {
	if field == "durable" || field == "auto_delete" || field == "internal" {
		field = "value of " + field
	}
	return "it exists with another " + field + ", and stays as it is"
}
