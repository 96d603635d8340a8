package manage

import (
	"cmp"
	"context"
	"encoding/json"
	"fmt"
	"io"
	"net/http"
	"os"
	"path/filepath"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/node"
)

var (
	dryRunOption      = command.Option{Name: "dry-run", Summary: "report what would happen, and change nothing"}
	strictOption      = command.Option{Name: "strict", Summary: "refuse the whole file if any of it is unsupported"}
	forceImportOption = command.Option{Name: "force", Summary: "import the rest although messages could be lost, or access be wider"}
)

var DefinitionsCommand = command.Command{
	Name:    "definitions",
	Aliases: []string{"export", "import"},
	Summary: "Export, import and apply users, queues and the rest as RabbitMQ's JSON",
	Subcommands: []command.Command{
		{Name: "import", Aliases: []string{"load"}, Arguments: "FILE", Summary: `Add what a file defines; "-" is standard input`,
			Details: `Adds the users, virtual hosts, permissions, queues, exchanges, bindings and policies
of a file in RabbitMQ's JSON, and reports what is unsupported. It deletes nothing.
It refuses a file that would end up less durable or more open than it says.
"-" is standard input. --vhost takes the file of one virtual host.`,
			Options: local.Options(dryRunOption, strictOption, forceImportOption, local.OnlyVHostOption), Run: local.WithBroker(importDefinitions)},
		applyCommand,
		{Name: "export", Aliases: []string{"dump", "save"}, Arguments: "[FILE]", Summary: "Write all that is defined, without the messages",
			Details: `Writes the users, virtual hosts, permissions, queues, exchanges, bindings and
policies to a file that only its owner can read, or to standard output. They
include the hashes of the passwords.`,
			Options: local.Options(local.OnlyVHostOption), Run: local.WithBroker(exportDefinitions)},
	},
}

func exportDefinitions(s local.Session) error {
	var raw json.RawMessage
	if err := s.Get(local.Scoped(s.Call, api.RouteDefinitions, api.RouteDefinitionsIn), &raw); err != nil {
		return err
	}
	var definitions api.Definitions
	if err := json.Unmarshal(raw, &definitions); err != nil {
		return fmt.Errorf("cannot read the broker's answer: %w", err)
	}
	text, err := command.EncodeJSON(raw, "  ")
	if err != nil {
		return err
	}
	for _, warning := range definitions.Warnings {
		s.Note("warning: %s", warning)
	}
	if len(s.Args) == 0 || s.Args[0] == "-" {
		_, err := s.Stdout.Write(text)
		return err
	}
	if err := writePrivateFile(s.Args[0], text); err != nil {
		return fmt.Errorf("cannot write %q: %w", s.Args[0], node.PathCause(err))
	}
	written := struct {
		File string `json:"file"`
	}{s.Args[0]}
	return s.Done(written, "Wrote %s, %s, %s and %s to %q.", command.Count(len(definitions.Users), "user"), command.Count(len(definitions.Queues), "queue"),
		command.Count(len(definitions.Exchanges), "exchange"), command.Count(len(definitions.Bindings), "binding"), written.File)
}

// writePrivateFile leaves an older file whole if it fails.
func writePrivateFile(path string, data []byte) error {
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return os.WriteFile(path, data, 0o600) // a device, pipe or link is written through, not replaced
	}
	file, err := os.CreateTemp(filepath.Dir(path), ".runnel-*")
	if err != nil {
		return err
	}
	_, err = file.Write(data)
	err = cmp.Or(err, file.Sync(), file.Close())
	if err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error is the one to report
	}
	return err
}

func importDefinitions(s local.Session) error {
	report, err := sendDefinitions(s, switches(s.Call, dryRunOption, strictOption, forceImportOption))
	if err != nil {
		return err
	}
	return s.Print(report, func(w io.Writer) { writeImportReport(w, report) })
}

// sendDefinitions posts the file that the first argument names.
func sendDefinitions(s local.Session, query string) (report api.ImportReport, err error) {
	input := s.Stdin
	if path := s.Args[0]; path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return report, fmt.Errorf("cannot read %q: %w", path, node.PathCause(err))
		}
		defer file.Close()
		input = file
	}
	err = local.Within(local.ChangeTimeout, func(ctx context.Context) error {
		path := local.Scoped(s.Call, api.RouteDefinitions, api.RouteDefinitionsIn) + query
		response, err := s.Client.Send(ctx, http.MethodPost, path, input)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return json.NewDecoder(response.Body).Decode(&report)
	})
	return report, err
}

func writeImportReport(w io.Writer, report api.ImportReport) {
	counts := command.NewTable("KIND", "CREATED", "UPDATED", "UNCHANGED", "SKIPPED")
	add := func(kind string, c api.ImportCounts) { counts.Add(kind, c.Created, c.Updated, c.Unchanged, c.Skipped) }
	add("users", report.Users)
	add("vhosts", report.VHosts)
	add("permissions", report.Permissions)
	add("topic permissions", report.TopicPermissions)
	add("queues", report.Queues)
	add("exchanges", report.Exchanges)
	add("bindings", report.Bindings)
	add("policies", report.Policies)
	add("parameters", report.Parameters)
	counts.Write(w, "")
	writeUnsupported(w, &report, "Unsupported, and left out")
}

func writeUnsupported(w io.Writer, report *api.ImportReport, title string) {
	unsupported := command.NewTable("KIND", command.VHostHeading, "NAME", "WHY")
	for _, u := range report.Unsupported {
		unsupported.Add(u.Kind, u.VHost, u.Name, u.Reason)
	}
	unsupported.WriteSection(w, title)
	if report.DryRun {
		fmt.Fprintln(w, "\nThis was a dry run: nothing was changed.")
	}
}
