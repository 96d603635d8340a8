//go:build !linux

package box

import "net"

// InMemory can tell only on Linux.
func InMemory(string) bool { return false }

func processor() string { return "" }

func skipPacing(*net.TCPConn) {}
