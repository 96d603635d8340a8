//go:build !linux

package etcdtest

import (
	"errors"
	"net"
)

func peerInode(net.Conn) (uint32, error) { return 0, errors.ErrUnsupported }
