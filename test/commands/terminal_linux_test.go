package commands

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"

	"runnel/test/harness"
)

// A terminalJob is a command on a pseudo-terminal. Its standard output holds the whole screen.
type terminalJob struct {
	harness.Job
	keyboard *os.File
}

func startOnTerminal(s harness.Shell, args ...string) terminalJob {
	s.T.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.T, err)
	must(s.T, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(s.T, err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.T, err)
	s.T.Cleanup(func() { device.Close(); master.Close() })

	cmd := s.Command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = device, device, device, true
	j := terminalJob{s.Launch(cmd), master}
	go func() { _, _ = io.Copy(j.Out, master) }()
	return j
}

func (j terminalJob) await(text string) terminalJob {
	j.T.Helper()
	eventually(j.T, "the terminal to show "+text, func() bool { return strings.Contains(j.Out.Text(), text) })
	return j
}

func (j terminalJob) answer(prompt, keys string) terminalJob {
	j.T.Helper()
	fmt.Fprint(j.await(prompt).keyboard, keys)
	return j
}

func TestCommandsOnATerminal(t *testing.T) {
	t.Parallel()
	b := harness.StartBroker(t)

	harness.Parallel(t, "passwords are asked for and not shown", func(t *testing.T) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		startOnTerminal(sh, "users", "add", "ann").answer("New password", "s3cret\n").answer("again", "other\n").await("differ").End(1)
		harness.Printed{T: t, Text: startOnTerminal(sh, "users", "add", "ann").answer("New password", "s3cret\n").answer("again", "s3cret\n").await("Added").End(0)}.Lacks("s3cret")
		harness.Printed{T: t, Text: startOnTerminal(sh, "publish", s.Name, "--url", "amqp://ann@"+b.AMQPAddr).
			answer("Password for amqp://ann@", "s3cret\n").answer("Ctrl-D", "typed\n\x04").await("1 message confirmed").End(0)}.Lacks("s3cret")
	})

	harness.Parallel(t, "Ctrl-C at a prompt brings the echo back", func(t *testing.T) {
		j := startOnTerminal(b.Shell(t), "users", "add", "bob").answer("New password", "\x03")
		j.End(130)
		state, err := unix.IoctlGetTermios(int(j.keyboard.Fd()), unix.TCGETS)
		if must(t, err); state.Lflag&unix.ECHO == 0 {
			t.Fatal("the echo is off")
		}
	})

	harness.Parallel(t, "bodies cannot drive it", func(t *testing.T) {
		s := b.NewStream(t, nil)
		s.Send(message{Body: []byte("é\x1b[2J\xff\nfalse line")})
		startOnTerminal(b.Shell(t), "tail", s.Name, "--count", "1").await(`é\x1b[2J\xff\nfalse line`).End(0)
	})

	harness.Parallel(t, "a person is asked before messages are lost", func(t *testing.T) {
		s, sh := b.NewStream(t, nil), b.Shell(t)
		s.Publish(3)
		startOnTerminal(sh, "streams", "delete", s.Name).answer("its 3 messages? [y/N]", "\n").End(1)
		s.ExpectCount(3)
		startOnTerminal(sh, "streams", "purge", s.Name).answer("[y/N]", "y\n").End(0)
		s.ExpectCount(0)
		s.Publish(1)
		startOnTerminal(sh, "streams", "delete", s.Name, "-y").End(0)
		b.Connect(t).ExpectNoQueue(s.Name)
	})
}
