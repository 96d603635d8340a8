// Package install sets runnel up as a systemd service, from the bare binary.
package install

import (
	"errors"
	"fmt"
	"io/fs"
	"os"
	"path/filepath"
	"strings"

	"runnel/internal/config"
	"runnel/systemd"
)

// Where things go. /usr/local keeps clear of packages, and leaves
// /etc/systemd/system to the administrator's own changes.
const (
	binaryPath  = "/usr/local/bin/runnel"
	servicePath = "/usr/local/lib/systemd/system/runnel.service"
	socketPath  = "/usr/local/lib/systemd/system/runnel.socket"
	userPath    = "/usr/local/lib/sysusers.d/runnel.conf"
	configPath  = "/etc/runnel/config.toml"

	overridePath        = "/etc/systemd/system/runnel.service"
	packagedBinaryPath  = "/usr/bin/runnel"
	packagedServicePath = "/usr/lib/systemd/system/runnel.service"
)

// Options say where to install what.
type Options struct {
	// Root is the top of the system: "/", or the folder of an image.
	Root string
	// Executable is the runnel binary to copy.
	Executable string
	// Start asks for the service to be started or restarted, if Root is the running system.
	Start bool
}

// A Result says what was done. Its paths do not include the root.
type Result struct {
	Binary     string   `json:"binary"`
	Unit       string   `json:"unit"`
	Config     string   `json:"config"`
	ConfigKept bool     `json:"config_kept"`
	Started    bool     `json:"started"`
	Warnings   []string `json:"warnings,omitempty"`
}

// Run installs or upgrades, and enables the service. It changes neither an
// existing config nor any data, and can be run again after a failure.
func Run(options Options) (Result, error) {
	result := Result{Binary: binaryPath, Unit: servicePath, Config: configPath}
	target, err := newSystem(options.Root)
	if err != nil {
		return result, err
	}
	binary, err := os.ReadFile(options.Executable)
	if err != nil {
		return result, fmt.Errorf("cannot read the binary to install: %w", err)
	}
	result.ConfigKept = target.has(configPath)
	if err := target.preflight(binary); err != nil {
		return result, err
	}
	if err := target.writeProgram(binary); err != nil {
		return result, err
	}
	if os.Geteuid() != 0 {
		result.Warnings = append(result.Warnings, "without root, no user was made, and everyone can read "+filepath.Dir(configPath))
	} else if err := target.addUser(); err != nil {
		return result, err
	}
	if !result.ConfigKept {
		if err := target.writeConfig(); err != nil {
			return result, err
		}
	}
	if target.has(overridePath) {
		result.Warnings = append(result.Warnings, overridePath+" is used in place of the installed unit")
	}
	if err := run("systemctl", "--root="+target.root, "enable", "runnel.service"); err != nil {
		return result, err
	}
	if !target.isRunning() {
		return result, nil
	}
	err = run("systemctl", "daemon-reload")
	if err != nil || !options.Start {
		return result, err
	}
	if err := run("systemctl", "restart", "runnel.service"); err != nil {
		return result, fmt.Errorf(`runnel is installed but did not start; "journalctl -u runnel" says why: %w`, err)
	}
	result.Started = true
	return result, nil
}

// preflight finds what would stop the new service, while the old one is still whole.
func (s system) preflight(binary []byte) error {
	if s.has(packagedServicePath) {
		return errors.New("runnel is already installed from a package; upgrade that, or remove it first, which keeps the data")
	}
	if err := s.checkProcessor(binary); err != nil {
		return err
	}
	if s.has(configPath) {
		if _, _, err := config.Load(config.Sources{File: s.path(configPath)}); err != nil {
			return fmt.Errorf("%w\nnothing was installed, since the service would not start with that config", err)
		}
	}
	return nil
}

func (s system) writeProgram(binary []byte) error {
	service := strings.ReplaceAll(systemd.Service, "="+packagedBinaryPath+" ", "="+binaryPath+" ")
	for _, file := range []struct {
		path    string
		content []byte
		mode    fs.FileMode
	}{
		{binaryPath, binary, 0o755},
		{servicePath, []byte(service), 0o644},
		{socketPath, []byte(systemd.Socket), 0o644},
		{userPath, []byte(systemd.User), 0o644},
	} {
		if err := replaceFile(s.path(file.path), file.content, file.mode); err != nil {
			return err
		}
	}
	return nil
}

// writeConfig closes the folder to all but root and the service, so that a
// secret put there is safe whatever its file's mode.
func (s system) writeConfig() error {
	dir := filepath.Dir(s.path(configPath))
	if err := makeDir(dir); err != nil {
		return err
	}
	if os.Geteuid() == 0 {
		group, err := s.groupID()
		if err != nil {
			return err
		}
		if err := os.Chown(dir, 0, group); err != nil {
			return err
		}
		if err := os.Chmod(dir, 0o750); err != nil {
			return err
		}
	}
	return replaceFile(s.path(configPath), []byte(systemd.Config), 0o644)
}
