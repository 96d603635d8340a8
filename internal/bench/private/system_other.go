//go:build !linux

package private

import "syscall"

// childAttributes keep Ctrl-C from the broker. Only Linux can also make it die
// with a parent that is killed.
func childAttributes() *syscall.SysProcAttr { return &syscall.SysProcAttr{Setpgid: true} }

// DropCache does nothing here, so a restart finds its files cached.
func (*Broker) DropCache() error { return nil }
