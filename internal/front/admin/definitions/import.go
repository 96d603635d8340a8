package definitions

import (
	"bytes"
	"encoding/json"
	"errors"
	"fmt"
	"log/slog"
	"net/http"
	"slices"
	"strings"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
	"runnel/internal/broker/plan"
	"runnel/internal/front/admin/convert"
	"runnel/internal/units"
)

const (
	// MaxBytes is enough for the default limits on queues and bindings.
	MaxBytes = 64 << 20
	// maxEntries is more than a real file of that size has, and keeps one of tiny entries from taking all memory.
	maxEntries  = 500_000
	maxSections = 256
	// maxEntryBytes is what the API takes for one definition.
	maxEntryBytes = 128 << 10
	// maxListed bounds the problems, and the unsupported entries, that a report names.
	maxListed = 1000
	// maxChanges bounds the changes that a report names.
	maxChanges = 10_000
	// maxProblemsInReason is how many of the problems an error's text has room for.
	maxProblemsInReason = 5
)

// ImportOptions say how to import definitions.
type ImportOptions struct {
	// VHost, if set, takes all that lives in a virtual host, and nothing else is imported.
	VHost  string
	DryRun bool
	// Strict refuses a file with anything unsupported.
	Strict bool
	// Force takes a file although something unsafe is left out.
	Force bool
	// AtStart is for definitions_file; see plan.Draft.AtStart. It implies Force
	// on a broker that is in use, which must start with nobody near.
	AtStart bool

	// Apply also changes what exists, as far as that can be done in place, and replaces the bindings of the file's queues.
	Apply bool
	// Prune, with Apply, removes what the file lacks: not the user Caller, and what holds messages only with DeleteMessages.
	Prune, DeleteMessages bool
	Caller                string
}

// importer takes one file into the broker.
type importer struct {
	ImportOptions
	// broker is nil when the file is only read.
	broker *broker.Broker
	report api.ImportReport
	// steps hand the entries to the broker, which is held up only once all have been read.
	// lastSteps follow them.
	steps, lastSteps []func(*plan.Draft)
	problems         []string
	// unsafe describes what only Force may leave out.
	unsafe []string
	// problemCount and unsupportedCount go on where the lists end.
	problemCount, unsupportedCount int
	entryCount                     int
	// leftOut holds the queues and exchanges that were refused or skipped.
	leftOut   map[subject]bool
	encodings map[string]convert.BindingEncodings
	contents
	removals []removal
}

// contents is what a file has, whether or not it could be imported.
type contents struct {
	// exported says that a broker wrote it.
	exported, fromLavinMQ bool
	lists                 map[string]bool
	// named holds the virtual hosts, and only with Apply all the rest, as do the maps below.
	named map[subject]bool
	// topics holds the user, virtual host and exchange of each topic permission.
	topics   map[[3]string]bool
	bindings map[bindingName]bool
	// lacksBinding holds the destinations of the bindings that were left out, whose old ones must stay.
	lacksBinding map[subject]bool
	// shovelled holds the queues of the shovels that stay, which count as part of the file.
	shovelled   map[subject]bool
	vhostLimits map[string]access.Limits
}

// The kinds of subject, besides queues, exchanges, policies and parameters.
const (
	kindVHost           = "vhost"
	kindUser            = "user"
	kindPermission      = "permission"
	kindTopicPermission = "topic permission"
	kindBinding         = "binding"
)

// subject names what an entry defines or refers to.
type subject struct {
	kind, vhost, name string
}

// Import adds the definitions in RabbitMQ's JSON to a broker: all that are
// supported or, if any is at fault, none. Its error for a fault in the file is
// an *api.Error with the status 400.
func Import(b *broker.Broker, text []byte, options ImportOptions) (*api.ImportReport, error) {
	im := newImporter(b, options)
	sections, err := parseSections(text)
	if err != nil {
		return nil, api.Errorf(http.StatusBadRequest, "nothing was imported: %v", err)
	}
	im.read(sections)
	draft := b.BeginImport()
	if im.AtStart {
		first := draft.AtStart()
		im.Force = !first
	}
	for _, step := range append(im.steps, im.lastSteps...) {
		step(draft.Draft)
	}
	if im.Apply && im.problemCount == 0 {
		im.planRemovals(draft.Draft)
	}
	if err = im.refusal(); err != nil || im.DryRun {
		draft.End()
	} else {
		im.report.GuestDeleted = draft.DropsGuest()
		err = draft.Commit()
	}
	if err == nil && im.Apply {
		im.planVHosts()
		err = im.makeRemovals()
	}
	if unlisted := im.unsupportedCount - len(im.report.Unsupported); unlisted > 0 {
		im.report.Unsupported = append(im.report.Unsupported, api.Unsupported{Kind: "more", Reason: fmt.Sprintf("%d more are not listed", unlisted)})
	}
	return &im.report, err
}

// Check finds the faults that a file has whatever the broker holds.
func Check(text []byte) error {
	sections, err := parseSections(text)
	if err != nil {
		return err
	}
	im := newImporter(nil, ImportOptions{})
	im.read(sections)
	if im.problemCount > 0 {
		return errors.New(im.summarizeProblems())
	}
	return nil
}

func newImporter(b *broker.Broker, options ImportOptions) *importer {
	return &importer{
		ImportOptions: options, broker: b, report: api.ImportReport{DryRun: options.DryRun, Unsupported: []api.Unsupported{}},
		leftOut: make(map[subject]bool), encodings: make(map[string]convert.BindingEncodings),
		contents: contents{
			lists: make(map[string]bool), named: make(map[subject]bool), topics: make(map[[3]string]bool), shovelled: make(map[subject]bool),
			bindings: make(map[bindingName]bool), lacksBinding: make(map[subject]bool), vhostLimits: make(map[string]access.Limits),
		},
	}
}

func parseSections(text []byte) (sections map[string]json.RawMessage, err error) {
	if text, err = convert.PlainText(text); err != nil {
		return nil, err
	}
	if len(bytes.TrimSpace(text)) == 0 {
		return nil, errors.New("the file is empty")
	}
	if err := convert.DecodeJSON(text, new(struct{})); err != nil {
		return nil, err
	}
	// A map would keep only the last of two lists with one name.
	sections = make(map[string]json.RawMessage)
	decoder := json.NewDecoder(bytes.NewReader(text))
	_, _ = decoder.Token() // it is a valid object, or null
	for decoder.More() {
		key, _ := decoder.Token()
		name, _ := key.(string)
		var value json.RawMessage
		switch err := decoder.Decode(&value); {
		case err != nil:
			return nil, err
		case sections[name] != nil && slices.Contains(knownSections[:], name):
			return nil, fmt.Errorf("it has %s twice; put the entries in one list", name)
		case len(sections) == maxSections:
			return nil, fmt.Errorf("it has more than %d fields at the top", maxSections)
		}
		sections[name] = value
	}
	for _, known := range knownSections {
		if sections[known] != nil {
			return sections, nil
		}
	}
	return nil, errors.New("it holds no definitions: there is no list of users, vhosts, permissions, queues, exchanges, bindings or policies")
}

func (im *importer) refusal() error {
	heading := "nothing was imported"
	switch {
	case im.Strict:
		for _, u := range im.report.Unsupported {
			im.problem(DescribeUnsupported(u))
		}
	case im.problemCount == 0 && !im.Force:
		heading += ", since messages could be lost or access be wider than the file says"
		if !im.AtStart {
			heading += " (--force, or ?force, imports the rest)"
		}
		im.problems, im.problemCount = im.unsafe, len(im.unsafe)
	}
	if im.problemCount == 0 {
		return nil
	}
	refused := api.Errorf(http.StatusBadRequest, "%s: %s", heading, im.summarizeProblems())
	refused.Problems = im.problems
	return refused
}

func (im *importer) summarizeProblems() string {
	shown := im.problems[:min(len(im.problems), maxProblemsInReason)]
	summary := strings.Join(shown, "; ")
	if more := im.problemCount - len(shown); more > 0 {
		summary += fmt.Sprintf("; and %d more", more)
	}
	return summary
}

// DescribeUnsupported puts an entry of a report in one line.
func DescribeUnsupported(u api.Unsupported) string {
	return label(u.Kind, u.VHost, u.Name) + ": " + u.Reason
}

func label(kind, vhost, name string) string {
	if name != "" {
		kind += fmt.Sprintf(" %.300q", name)
	}
	if vhost != "" {
		kind += fmt.Sprintf(" in vhost %.255q", vhost)
	}
	return kind
}

func (im *importer) problem(text string) {
	im.problemCount++
	if len(im.problems) < maxListed {
		im.problems = append(im.problems, text)
	}
}

// entry is one item of a list in the file.
type entry struct {
	subject
	section string
	index   int
	counts  *api.ImportCounts
	// detail says more of a change, and never holds a secret.
	detail string
}

func (im *importer) unsupported(e subject, reason string) { im.note(e, plan.Skipped(reason)) }

// note reports what is left out. why is a plan.Skipped or a plan.Unsafe.
func (im *importer) note(e subject, why error) {
	if im.Apply {
		im.report.Unapplied++
	}
	im.remark(e, why)
}

// remark is note for what leaves no difference between the file and the broker.
func (im *importer) remark(e subject, why error) {
	u := api.Unsupported{Kind: e.kind, VHost: e.vhost, Name: e.name, Reason: why.Error(), Unsafe: isUnsafe(why)}
	im.unsupportedCount++
	if len(im.report.Unsupported) < maxListed {
		im.report.Unsupported = append(im.report.Unsupported, u)
	}
	if u.Unsafe && len(im.unsafe) < maxListed {
		im.unsafe = append(im.unsafe, DescribeUnsupported(u))
	}
}

func isUnsafe(why error) bool { return errors.As(why, new(plan.Unsafe)) }

// addStep queues an entry for the broker, and counts its effect.
func (im *importer) addStep(e *entry, apply func(*plan.Draft) (plan.Effect, error)) {
	im.steps = append(im.steps, func(draft *plan.Draft) {
		switch effect, err := apply(draft); {
		case err != nil:
			im.reject(e, err)
		case effect == plan.Created:
			e.counts.Created++
			im.change(api.ActionCreate, e.subject, e.detail)
		case effect == plan.Updated:
			e.counts.Updated++
			im.change(api.ActionUpdate, e.subject, e.detail)
		default:
			e.counts.Unchanged++
		}
	})
}

// change adds to the plan, which only Apply reports.
func (im *importer) change(action string, what subject, detail string) {
	if !im.Apply {
		return
	}
	im.report.ChangeCount++
	if len(im.report.Changes) < maxChanges {
		im.report.Changes = append(im.report.Changes, api.Change{Action: action, Kind: what.kind, VHost: what.vhost, Name: what.name, Detail: detail})
	}
}

func (im *importer) reject(e *entry, why error) {
	im.leftOut[e.subject] = true
	if errors.As(why, new(plan.Skipped)) || isUnsafe(why) {
		e.counts.Skipped++
		im.note(e.subject, why)
		return
	}
	im.problem(fmt.Sprintf("%s[%d], %s: %s", e.section, e.index, label(e.kind, e.vhost, e.name), why))
}

// eachEntry passes the items of a list to read, one at a time.
func (im *importer) eachEntry(list json.RawMessage, first entry, read func(e *entry, item []byte) error) {
	if list == nil || string(list) == "null" {
		return
	}
	decoder := json.NewDecoder(bytes.NewReader(list))
	if opening, _ := decoder.Token(); opening != json.Delim('[') {
		im.problem(first.section + " must be a list")
		return
	}
	im.lists[first.section] = true
	var item json.RawMessage
	// Past so many faults the file is of some other kind, and reading on would only take memory.
	for index := 0; decoder.More() && im.problemCount < maxListed; index++ {
		e := first
		e.index = index
		im.entryCount++
		if im.entryCount > maxEntries {
			im.problem(fmt.Sprintf("%s: the file has more than %d entries", e.section, maxEntries))
			return
		}
		err := decoder.Decode(&item)
		if err == nil && len(item) > maxEntryBytes {
			err = fmt.Errorf("it is larger than the limit of %s", units.FormatBytes(maxEntryBytes))
		}
		if err == nil {
			err = read(&e, item)
		}
		if e.kind == kindVHost || im.Apply {
			im.named[e.subject] = true
		}
		if err != nil {
			im.reject(&e, err)
		}
	}
}

// LogImport records what an import did, and each thing that it left out.
func LogImport(logger *slog.Logger, report *api.ImportReport) {
	var sum api.ImportCounts
	for _, counts := range [...]api.ImportCounts{report.Users, report.VHosts, report.Permissions, report.TopicPermissions, report.Queues, report.Exchanges, report.Bindings, report.Policies, report.Parameters} {
		sum.Created, sum.Updated = sum.Created+counts.Created, sum.Updated+counts.Updated
		sum.Unchanged, sum.Skipped = sum.Unchanged+counts.Unchanged, sum.Skipped+counts.Skipped
	}
	logger.Info("imported definitions", "created", sum.Created, "updated", sum.Updated, "unchanged", sum.Unchanged, "skipped", sum.Skipped)
	for _, c := range report.Changes {
		if c.Action != api.ActionCreate {
			logger.Info("applied a definition", "action", c.Action, "kind", c.Kind, "vhost", c.VHost, "name", c.Name, "detail", c.Detail)
		}
	}
	if report.GuestDeleted {
		logger.Info("there is no user guest, since the file has users and does not name it")
	}
	for _, u := range report.Unsupported {
		log := logger.Warn
		if u.Unsafe {
			log = logger.Error
		}
		log("a definition was not imported in full", "kind", u.Kind, "vhost", u.VHost, "name", u.Name, "reason", u.Reason)
	}
}
