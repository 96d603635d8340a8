package service

import (
	"fmt"
	"io"
	"os"

	"runnel/internal/cli/command"
	"runnel/internal/cli/install"
)

var (
	installRootOption = command.Option{Name: "root", Placeholder: "DIR", Summary: "install into this folder, such as a mounted image, and start nothing"}
	noStartOption     = command.Option{Name: "no-start", Summary: "enable the service for the next boot, but do not start or restart it"}
)

var InstallCommand = command.Command{
	Name:    "install",
	Aliases: []string{"setup", "upgrade"},
	Summary: "Install or upgrade runnel as a systemd service",
	Details: `Copies this binary to /usr/local/bin, adds the user runnel, the systemd unit and
/etc/runnel/config.toml, and enables and starts the service. It needs root.
Run from a newer binary, it upgrades. It never changes an existing config, or
the data in /var/lib/runnel.`,
	Options: []command.Option{installRootOption, noStartOption, command.JSONOption},
	Run:     installService,
}

func installService(c command.Call) error {
	root := c.ValueOr(installRootOption, "/")
	if root == "" { // an unset variable in a script must not mean this system, or this folder
		return command.UsageErrorf("%s needs a value: %s", installRootOption.Flag(), installRootOption.Usage())
	}
	executable, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this binary: %w", err)
	}
	result, err := install.Run(install.Options{Root: root, Executable: executable, Start: !c.Has(noStartOption)})
	for _, warning := range result.Warnings {
		c.Note("warning: %s", warning)
	}
	if err != nil {
		return err
	}
	return c.Print(result, func(w io.Writer) { printInstalled(w, c.Version, result) })
}

func printInstalled(w io.Writer, version string, result install.Result) {
	config, state := "Wrote", "It starts at the next boot, or with: sudo systemctl restart runnel"
	if result.ConfigKept {
		config = "Kept"
	}
	if result.Started {
		state = "It is running, and starts at every boot."
	}
	fmt.Fprintf(w, "Installed runnel %s as %s, with the unit %s.\n%s %s.\n%s\n",
		version, result.Binary, result.Unit, config, result.Config, state)
	if !result.ConfigKept {
		fmt.Fprintln(w, "Clients on the network need a user: sudo runnel users add NAME")
	}
}
