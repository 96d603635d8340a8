package cli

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
	"runnel/internal/node"
)

var (
	dryRunOption      = option{name: "dry-run", summary: "report what would happen, and change nothing"}
	strictOption      = option{name: "strict", summary: "refuse the whole file if any of it is unsupported"}
	forceImportOption = option{name: "force", summary: "import the rest although messages could be lost, or access be wider"}
)

var definitionsCommand = command{
	name:    "definitions",
	aliases: []string{"export", "import"},
	summary: "Export and import users, queues and the rest as RabbitMQ's JSON",
	subcommands: []command{
		{name: "import", aliases: []string{"load"}, arguments: "FILE", summary: `Add what a file defines; "-" is standard input`,
			details: `Adds the users, virtual hosts, permissions, queues, exchanges and bindings of a
file in RabbitMQ's JSON, and reports what is unsupported. It deletes nothing.
It refuses a file that would end up less durable or more open than it says.
"-" is standard input. --vhost takes the file of one virtual host.`,
			options: adminOptions(dryRunOption, strictOption, forceImportOption, onlyVHostOption), run: withBroker(importDefinitions)},
		{name: "export", aliases: []string{"dump", "save"}, arguments: "[FILE]", summary: "Write all that is defined, without the messages",
			details: `Writes the users, virtual hosts, permissions, queues, exchanges and bindings to
a file that only its owner can read, or to standard output. They include the
hashes of the passwords.`,
			options: adminOptions(onlyVHostOption), run: withBroker(exportDefinitions)},
	},
}

func exportDefinitions(s session) error {
	var raw json.RawMessage
	if err := s.get(s.scoped(api.RouteDefinitions, api.RouteDefinitionsIn), &raw); err != nil {
		return err
	}
	var definitions api.Definitions
	if err := json.Unmarshal(raw, &definitions); err != nil {
		return fmt.Errorf("cannot read the broker's answer: %w", err)
	}
	text, err := encodeJSON(raw, "  ")
	if err != nil {
		return err
	}
	for _, warning := range definitions.Warnings {
		s.note("warning: %s", warning)
	}
	if len(s.args) == 0 || s.args[0] == "-" {
		_, err := s.stdout.Write(text)
		return err
	}
	if err := writePrivateFile(s.args[0], text); err != nil {
		return fmt.Errorf("cannot write %q: %w", s.args[0], node.PathCause(err))
	}
	written := struct {
		File string `json:"file"`
	}{s.args[0]}
	return s.done(written, "Wrote %s, %s, %s and %s to %q.", count(len(definitions.Users), "user"), count(len(definitions.Queues), "queue"),
		count(len(definitions.Exchanges), "exchange"), count(len(definitions.Bindings), "binding"), written.File)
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
	if err = cmp.Or(err, file.Sync(), file.Close()); err == nil {
		err = os.Rename(file.Name(), path)
	}
	if err != nil {
		_ = os.Remove(file.Name()) // the first error is the one to report
	}
	return err
}

func importDefinitions(s session) error {
	input := s.stdin
	if path := s.args[0]; path != "-" {
		file, err := os.Open(path)
		if err != nil {
			return fmt.Errorf("cannot read %q: %w", path, node.PathCause(err))
		}
		defer file.Close()
		input = file
	}
	var report api.ImportReport
	err := within(changeTimeout, func(ctx context.Context) error {
		path := s.scoped(api.RouteDefinitions, api.RouteDefinitionsIn) + s.switches(dryRunOption, strictOption, forceImportOption)
		response, err := s.client.Send(ctx, http.MethodPost, path, input)
		if err != nil {
			return err
		}
		defer response.Body.Close()
		return json.NewDecoder(response.Body).Decode(&report)
	})
	if err != nil {
		return err
	}
	return s.print(report, func(w io.Writer) { writeImportReport(w, report) })
}

func writeImportReport(w io.Writer, report api.ImportReport) {
	counts := newTable("KIND", "CREATED", "UPDATED", "UNCHANGED", "SKIPPED")
	add := func(kind string, c api.ImportCounts) { counts.add(kind, c.Created, c.Updated, c.Unchanged, c.Skipped) }
	add("users", report.Users)
	add("vhosts", report.VHosts)
	add("permissions", report.Permissions)
	add("topic permissions", report.TopicPermissions)
	add("queues", report.Queues)
	add("exchanges", report.Exchanges)
	add("bindings", report.Bindings)
	counts.write(w, "")

	unsupported := newTable("KIND", vhostHeading, "NAME", "WHY")
	for _, u := range report.Unsupported {
		unsupported.add(u.Kind, u.VHost, u.Name, u.Reason)
	}
	unsupported.writeSection(w, "Unsupported, and left out")
	if report.DryRun {
		fmt.Fprintln(w, "\nThis was a dry run: nothing was changed.")
	}
}
