// Package cli is runnel's command line: the table of commands, with version and
// bench. The other commands are in service, manage and pubsub, and package
// command runs them all.
package cli

import (
	"os"
	"os/signal"

	"runnel/internal/cli/command"
	"runnel/internal/cli/manage"
	"runnel/internal/cli/pubsub"
	"runnel/internal/cli/service"
)

// commands is every command, in the order of the help.
var commands = []command.Command{
	service.ServeCommand,
	manage.StatusCommand,
	pubsub.PublishCommand,
	pubsub.TailCommand,
	manage.QueuesCommand,
	manage.StreamsCommand,
	manage.BookmarksCommand,
	manage.ExchangesCommand,
	manage.BindingsCommand,
	manage.PoliciesCommand,
	manage.ConnectionsCommand,
	manage.SessionsCommand,
	manage.RetainedCommand,
	manage.UsersCommand,
	manage.VHostsCommand,
	manage.LimitsCommand,
	manage.UplinksCommand,
	manage.DefinitionsCommand,
	service.ConfigCommand,
	service.BackupCommand,
	service.PromoteCommand,
	service.CheckCommand,
	benchCommand,
	service.InstallCommand,
	command.CompletionCommand,
	versionCommand,
}

// Main runs the command that args name and returns the exit status.
func Main(args []string) int {
	p := command.Process{Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Environ: os.Environ(), Notify: signal.Notify, Version: currentVersion()}
	return p.Run(commands, args)
}
