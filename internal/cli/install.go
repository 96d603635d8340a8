package cli

import (
	"fmt"
	"io"
	"os"

	"runnel/internal/install"
)

var (
	installRootOption = option{name: "root", placeholder: "DIR", summary: "install into this folder, such as a mounted image, and start nothing"}
	noStartOption     = option{name: "no-start", summary: "enable the service for the next boot, but do not start or restart it"}
)

var installCommand = command{
	name:    "install",
	aliases: []string{"setup", "upgrade"},
	summary: "Install or upgrade runnel as a systemd service",
	details: `Copies this binary to /usr/local/bin, adds the user runnel, the systemd unit and
/etc/runnel/config.toml, and enables and starts the service. It needs root.
Run from a newer binary, it upgrades. It never changes an existing config, or
the data in /var/lib/runnel.`,
	options: []option{installRootOption, noStartOption, jsonOption},
	run:     installService,
}

func installService(c call) error {
	root := c.valueOr(installRootOption, "/")
	if root == "" { // an unset variable in a script must not mean this system, or this folder
		return usageErrorf("%s needs a value: %s", installRootOption.flag(), installRootOption.usage())
	}
	executable, err := os.Executable()
	if err != nil {
		return fmt.Errorf("cannot find this binary: %w", err)
	}
	result, err := install.Run(install.Options{Root: root, Executable: executable, Start: !c.has(noStartOption)})
	for _, warning := range result.Warnings {
		c.note("warning: %s", warning)
	}
	if err != nil {
		return err
	}
	return c.print(result, func(w io.Writer) { printInstalled(w, result) })
}

func printInstalled(w io.Writer, result install.Result) {
	config, state := "Wrote", "It starts at the next boot, or with: sudo systemctl restart runnel"
	if result.ConfigKept {
		config = "Kept"
	}
	if result.Started {
		state = "It is running, and starts at every boot."
	}
	fmt.Fprintf(w, "Installed runnel %s as %s, with the unit %s.\n%s %s.\n%s\n",
		currentVersion(), result.Binary, result.Unit, config, result.Config, state)
	if !result.ConfigKept {
		fmt.Fprintln(w, "Clients on the network need a user: sudo runnel users add NAME")
	}
}
