//go:build !linux

package test

import "syscall"

// dieWithParent does nothing, since only Linux has a parent-death signal.
func dieWithParent(*syscall.SysProcAttr) {}
