// Package local finds the broker on this machine, and talks to it over its socket.
package local

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"path/filepath"
	"slices"
	"syscall"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/config"
)

// Where the package and "runnel install" put things.
const (
	InstalledConfig  = "/etc/runnel/config.toml"
	InstalledDataDir = "/var/lib/runnel"
)

var (
	socketOption       = command.Option{Name: "socket", Placeholder: "PATH", Key: "admin.socket", Summary: "the broker's socket"}
	brokerConfigOption = command.Option{Name: command.ConfigOption.Name, Placeholder: "FILE", Summary: "find the broker through its config file"}
	brokerDirOption    = command.Option{Name: command.DataDirOption.Name, Placeholder: "DIR", Key: command.DataDirOption.Key, Summary: "find the broker by its data folder"}
)

// Options returns the flags of a command that talks to the broker on this machine.
func Options(own ...command.Option) []command.Option {
	return append(own, command.JSONOption, brokerConfigOption, brokerDirOption, socketOption)
}

// A Location is where a broker on this machine is, whether it runs or not.
type Location struct {
	socket, DataDir string
	// Config is the broker's, as far as it is known.
	Config config.Config
}

// Locate finds the broker that the user means: the one named by a flag or a
// variable, else one that was started in this folder, else the installed one.
func Locate(c command.Call) (Location, error) {
	cfg, _, err := LoadConfig(c.Sources)
	if errors.Is(err, fs.ErrPermission) {
		return Location{}, command.WithStatus(command.ExitUnreachable, fmt.Errorf("%w; run this with sudo, or as the broker's user", err))
	}
	here := Location{socket: cfg.AdminSocket(), DataDir: cfg.DataDir, Config: cfg}
	if err != nil || NamesBroker(c) || isListening(here.socket) {
		return here, err
	}
	if installed, ok := LocateInstalled(c); ok {
		return installed, nil
	}
	return here, nil
}

func NamesBroker(c command.Call) bool {
	return slices.ContainsFunc([]command.Option{socketOption, command.ConfigOption, command.DataDirOption}, c.Has) ||
		c.Variable("RUNNEL_CONFIG")+c.Variable("RUNNEL_DATA_DIR")+c.Variable("RUNNEL_ADMIN_SOCKET") != ""
}

// LocateInstalled falls back on the usual folder if the config cannot be used:
// the broker may well be running on an earlier version of it.
func LocateInstalled(c command.Call) (Location, bool) {
	found := Location{DataDir: c.Root + InstalledDataDir}
	found.socket = config.Config{DataDir: found.DataDir}.AdminSocket()
	file, err := os.Open(c.Root + InstalledConfig)
	if err != nil {
		return found, !errors.Is(err, fs.ErrNotExist) || Exists(found.DataDir)
	}
	file.Close()
	cfg, _, err := config.Load(config.Sources{File: file.Name()})
	if err != nil {
		c.Note(`warning: %s has mistakes, which "runnel config check" lists`, file.Name())
		return found, true
	}
	// The service runs in the usual folder, so a relative path starts there.
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(found.DataDir, path)
	}
	return Location{socket: resolve(cfg.AdminSocket()), DataDir: resolve(cfg.DataDir), Config: cfg}, true
}

func Exists(path string) bool {
	_, err := os.Lstat(path)
	return !errors.Is(err, fs.ErrNotExist)
}

func isListening(socket string) bool {
	ctx, cancel := context.WithTimeout(context.Background(), time.Second)
	defer cancel()
	return api.WithSocketAddress(socket, func(address string) error {
		conn, err := new(net.Dialer).DialContext(ctx, "unix", address)
		if err == nil {
			conn.Close()
		}
		return err
	}) == nil
}

// Session talks to the broker at this location, if it runs.
func (l Location) Session(c command.Call) Session { return Session{c, api.NewClient(l.socket)} }

// ExplainSocket gives an error of the socket's client its fix and exit status.
func ExplainSocket(c command.Call, err error) error {
	if refusal, ok := errors.AsType[*api.Error](err); ok {
		return explainRefusal(err, refusal)
	}
	failure, ok := errors.AsType[*api.UnreachableError](err)
	if !ok {
		return err
	}
	switch {
	case errors.Is(failure, fs.ErrPermission):
		err = fmt.Errorf("permission denied on %s; run this with sudo, or as the broker's user", failure.Socket)
	case errors.Is(failure, fs.ErrNotExist), errors.Is(failure, syscall.ECONNREFUSED):
		fix := `start one with "runnel serve", or name its data folder with --data-dir`
		if !NamesBroker(c) && (Exists(c.Root+InstalledConfig) || Exists(c.Root+InstalledDataDir)) {
			fix = `start it with "sudo systemctl start runnel"; "journalctl -u runnel" tells why it stopped`
		}
		err = fmt.Errorf("the broker is not running: nothing listens on %s; %s", failure.Socket, fix)
	}
	return command.WithStatus(command.ExitUnreachable, err)
}

// LoadConfig also makes the data folder's path absolute, so that messages say where it really is.
func LoadConfig(sources config.Sources) (cfg config.Config, warnings []string, err error) {
	if cfg, warnings, err = config.Load(sources); err != nil {
		return cfg, warnings, err
	}
	dir, err := filepath.Abs(cfg.DataDir)
	if err != nil {
		return cfg, warnings, fmt.Errorf("cannot locate the data folder %q: %w; give --data-dir a full path", cfg.DataDir, err)
	}
	cfg.DataDir = dir
	return cfg, warnings, nil
}
