package node

import (
	"fmt"
	"io/fs"
	"net"
	"strings"
	"syscall"
	"testing"

	"runnel/internal/front/wire"
	"runnel/internal/storage/datadir"
)

// Most of these cannot be provoked by a test that may run as root.
func TestExplanationsNameCauseAndFix(t *testing.T) {
	openErr := func(err error) error {
		return explainOpen("/d", fmt.Errorf("broker: %w", &fs.PathError{Op: "open", Path: "/d/f", Err: err}))
	}
	listenErr := func(err error) error { return wire.ExplainListen("AMQP", ":1", "--amqp-addr", &net.OpError{Err: err}) }
	for want, err := range map[string]error{
		"open /d/f: permission denied; give this user access": openErr(syscall.EACCES),
		"read-only file system; mount":                        openErr(syscall.EROFS),
		"upgrade runnel":                                      openErr(datadir.ErrNewerFormat),
		"input/output error; mend that":                       openErr(syscall.EIO),
		"a port from 1024 up with --amqp-addr":                listenErr(syscall.EACCES),
		"this machine has no such address":                    listenErr(syscall.EADDRNOTAVAIL),
		"leave the host out":                                  listenErr(&net.DNSError{}),
		":1: too many open files; choose":                     listenErr(syscall.EMFILE),
	} {
		if !strings.Contains(err.Error(), want) {
			t.Errorf("%q lacks %q", err, want)
		}
	}
}
