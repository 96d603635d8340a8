package test

import "syscall"

// dieWithParent keeps a child from outliving a test process that is killed or
// times out, when no cleanup runs.
func dieWithParent(attr *syscall.SysProcAttr) {
	attr.Pdeathsig = syscall.SIGKILL
}
