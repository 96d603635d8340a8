package manage

import (
	"fmt"
	"io"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
)

var (
	pruneOption          = command.Option{Name: "prune", Summary: "also remove what the file's lists lack"}
	deleteMessagesOption = command.Option{Name: "delete-messages", Summary: "with --prune, remove even what holds messages"}
)

var applyCommand = command.Command{
	Name: "apply", Aliases: []string{"sync", "diff", "plan"}, Arguments: "FILE", Summary: "Make the broker match a file",
	Details: `Does what import does, and also changes the arguments of queues and exchanges in
place, and replaces the bindings of the queues that the file names. It prints each
change, and fails if a difference remains. "-" is standard input.

--prune removes what the file's lists lack, in the virtual hosts that it speaks of.
A file without a list of users removes no user, and so on.`,
	Options: local.Options(dryRunOption, pruneOption, deleteMessagesOption, forceImportOption, local.OnlyVHostOption), Run: local.WithBroker(applyDefinitions),
}

func applyDefinitions(s local.Session) error {
	if s.Has(deleteMessagesOption) && !s.Has(pruneOption) {
		return command.UsageErrorf("--delete-messages needs --prune")
	}
	report, err := sendDefinitions(s, switches(s.Call, dryRunOption, pruneOption, deleteMessagesOption, forceImportOption)+"&apply=true")
	if err == nil {
		err = s.Print(report, func(w io.Writer) { writePlan(w, &report) })
	}
	if err == nil && report.Unapplied > 0 {
		err = fmt.Errorf("%s between the file and the broker cannot be applied", command.Count(report.Unapplied, "difference"))
	}
	return err
}

func writePlan(w io.Writer, report *api.ImportReport) {
	changes := command.NewTable("ACTION", "KIND", command.VHostHeading, "NAME", "DETAIL")
	for _, c := range report.Changes {
		changes.Add(c.Action, c.Kind, c.VHost, c.Name, c.Detail)
	}
	changes.Write(w, "Nothing to change.")
	if more := report.ChangeCount - len(report.Changes); more > 0 {
		fmt.Fprintf(w, "And %s more.\n", command.Count(more, "change"))
	}
	writeUnsupported(w, report, "Not applied, or without effect")
}
