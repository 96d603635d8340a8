package testenv

import (
	"os/exec"
	"syscall"
)

// DieWithParent keeps a child from outliving a test process that is killed or
// times out, when no cleanup runs.
func DieWithParent(cmd *exec.Cmd) {
	if cmd.SysProcAttr == nil {
		cmd.SysProcAttr = &syscall.SysProcAttr{}
	}
	cmd.SysProcAttr.Pdeathsig = syscall.SIGKILL
}
