package etcdtest

import (
	"fmt"
	"net"
	"os"
	"strconv"
	"sync"
	"sync/atomic"
	"testing"
)

// These ports lie below those that the kernel hands out by itself.
const (
	firstPort = 21000
	portCount = 10000
)

// host is a loopback address that no other process uses, where the system has more than one.
var host = sync.OnceValue(func() string {
	pid := os.Getpid()
	own := fmt.Sprintf("127.%d.%d.%d", 64+pid>>16&63, pid>>8&255, pid&255)
	if !canListen(own, 0) {
		return "127.0.0.1"
	}
	return own
})

var portsTaken atomic.Int64

// FreeAddr returns a loopback address that stays free while its server is down.
func FreeAddr(t testing.TB) string {
	t.Helper()
	for range portCount {
		port := firstPort + (int64(os.Getpid())*997+portsTaken.Add(1))%portCount
		// The probe is on a second address: a child that is forked meanwhile holds it for a moment.
		if canListen("127.0.0.1", port) {
			return net.JoinHostPort(host(), strconv.FormatInt(port, 10))
		}
	}
	t.Fatal("no port is free")
	return ""
}

func canListen(ip string, port int64) bool {
	listener, err := net.Listen("tcp", net.JoinHostPort(ip, strconv.FormatInt(port, 10)))
	if err == nil {
		listener.Close()
	}
	return err == nil
}
