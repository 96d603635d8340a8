//go:build !linux

package etcdtest

import (
	"errors"
	"net"
	"os/exec"
)

// DieWithParent does nothing, since only Linux has a parent-death signal.
func DieWithParent(*exec.Cmd) {}

func peerInode(net.Conn) (uint32, error) { return 0, errors.ErrUnsupported }
