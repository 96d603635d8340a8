package etcdtest

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps a child from outliving a test process that is killed or times out.
func DieWithParent(cmd *exec.Cmd) { cmd.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }
