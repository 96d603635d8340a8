package etcdtest

import (
	"encoding/binary"
	"errors"
	"net"

	"golang.org/x/sys/unix"
)

// socketID is inet_diag_sockid, of sock_diag(7). Its ports are big-endian.
type socketID struct {
	LocalPort, RemotePort [2]byte
	Local, Remote         [16]byte
	Interface             uint32
	Cookie                uint64
}

// peerInode returns the inode of the other end of a local IPv4 connection.
// Searching /proc/net/tcp for it would take long enough to disturb a test.
func peerInode(conn net.Conn) (uint32, error) {
	const all = 1<<32 - 1
	request := struct {
		Header                 unix.NlMsghdr
		Family, Protocol, _, _ uint8
		States                 uint32
		ID                     socketID
	}{Family: unix.AF_INET, Protocol: unix.IPPROTO_TCP, States: all, ID: socketID{Cookie: all<<32 | all}}
	request.Header = unix.NlMsghdr{Len: uint32(binary.Size(request)), Type: unix.SOCK_DIAG_BY_FAMILY, Flags: unix.NLM_F_REQUEST}
	peer, own := conn.RemoteAddr().(*net.TCPAddr), conn.LocalAddr().(*net.TCPAddr)
	binary.BigEndian.PutUint16(request.ID.LocalPort[:], uint16(peer.Port))
	binary.BigEndian.PutUint16(request.ID.RemotePort[:], uint16(own.Port))
	copy(request.ID.Local[:], peer.IP.To4())
	copy(request.ID.Remote[:], own.IP.To4())
	message, err := binary.Append(nil, binary.NativeEndian, request)
	if err != nil {
		return 0, err
	}
	if message, err = askKernel(message); err != nil {
		return 0, err
	}
	var reply struct {
		Header unix.NlMsghdr
		_      [4]uint8
		_      socketID
		_      [4]uint32
		Inode  uint32
	}
	if _, err := binary.Decode(message, binary.NativeEndian, &reply); err != nil || reply.Header.Type != unix.SOCK_DIAG_BY_FAMILY {
		return 0, errors.New("the kernel does not describe that socket")
	}
	return reply.Inode, nil
}

func askKernel(request []byte) ([]byte, error) {
	socket, err := unix.Socket(unix.AF_NETLINK, unix.SOCK_DGRAM|unix.SOCK_CLOEXEC, unix.NETLINK_SOCK_DIAG)
	if err != nil {
		return nil, err
	}
	defer unix.Close(socket)
	if _, err := unix.Write(socket, request); err != nil {
		return nil, err
	}
	reply := make([]byte, 4096)
	n, err := unix.Read(socket, reply)
	return reply[:max(n, 0)], err
}
