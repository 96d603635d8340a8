package cli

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
	"runnel/internal/config"
)

// Where the package and "runnel install" put things.
const (
	installedConfig  = "/etc/runnel/config.toml"
	installedDataDir = "/var/lib/runnel"
)

var (
	socketOption       = option{name: "socket", placeholder: "PATH", key: "admin.socket", summary: "the broker's socket"}
	brokerConfigOption = option{name: configOption.name, placeholder: "FILE", summary: "find the broker through its config file"}
	brokerDirOption    = option{name: dataDirOption.name, placeholder: "DIR", key: dataDirOption.key, summary: "find the broker by its data folder"}
)

// adminOptions returns the flags of a command that talks to the broker on this machine.
func adminOptions(own ...option) []option {
	return append(own, jsonOption, brokerConfigOption, brokerDirOption, socketOption)
}

// A location is where a broker on this machine is, whether it runs or not.
type location struct {
	socket, dataDir string
	// config is the broker's, as far as it is known.
	config config.Config
}

// locate finds the broker that the user means: the one named by a flag or a
// variable, else one that was started in this folder, else the installed one.
func (c call) locate() (location, error) {
	cfg, _, err := loadConfig(c.sources)
	if errors.Is(err, fs.ErrPermission) {
		return location{}, withStatus(exitUnreachable, fmt.Errorf("%w; run this with sudo, or as the broker's user", err))
	}
	here := location{socket: cfg.AdminSocket(), dataDir: cfg.DataDir, config: cfg}
	if err != nil || c.namesBroker() || isListening(here.socket) {
		return here, err
	}
	if installed, ok := c.locateInstalled(); ok {
		return installed, nil
	}
	return here, nil
}

func (c call) namesBroker() bool {
	return slices.ContainsFunc([]option{socketOption, configOption, dataDirOption}, c.has) ||
		c.variable("RUNNEL_CONFIG")+c.variable("RUNNEL_DATA_DIR")+c.variable("RUNNEL_ADMIN_SOCKET") != ""
}

// locateInstalled falls back on the usual folder if the config cannot be used:
// the broker may well be running on an earlier version of it.
func (c call) locateInstalled() (location, bool) {
	found := location{dataDir: c.root + installedDataDir}
	found.socket = config.Config{DataDir: found.dataDir}.AdminSocket()
	file, err := os.Open(c.root + installedConfig)
	if err != nil {
		return found, !errors.Is(err, fs.ErrNotExist) || exists(found.dataDir)
	}
	file.Close()
	cfg, _, err := config.Load(config.Sources{File: file.Name()})
	if err != nil {
		c.note(`warning: %s has mistakes, which "runnel config check" lists`, file.Name())
		return found, true
	}
	// The service runs in the usual folder, so a relative path starts there.
	resolve := func(path string) string {
		if filepath.IsAbs(path) {
			return path
		}
		return filepath.Join(found.dataDir, path)
	}
	return location{socket: resolve(cfg.AdminSocket()), dataDir: resolve(cfg.DataDir), config: cfg}, true
}

func exists(path string) bool {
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

// connect returns a client for the broker that locate finds.
func (c call) connect() (*api.Client, error) {
	found, err := c.locate()
	return api.NewClient(found.socket), err
}

// explainSocket gives an error of the socket's client its fix and exit status.
func (c call) explainSocket(err error) error {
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
		if !c.namesBroker() && (exists(c.root+installedConfig) || exists(c.root+installedDataDir)) {
			fix = `start it with "sudo systemctl start runnel"; "journalctl -u runnel" tells why it stopped`
		}
		err = fmt.Errorf("the broker is not running: nothing listens on %s; %s", failure.Socket, fix)
	}
	return withStatus(exitUnreachable, err)
}
