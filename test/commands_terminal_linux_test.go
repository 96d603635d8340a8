package test

import (
	"fmt"
	"io"
	"os"
	"strings"
	"syscall"
	"testing"

	"golang.org/x/sys/unix"
)

// A terminalJob is a command on a pseudo-terminal. Its standard output holds the whole screen.
type terminalJob struct {
	job
	keyboard *os.File
}

func (s shell) startOnTerminal(args ...string) terminalJob {
	s.t.Helper()
	master, err := os.OpenFile("/dev/ptmx", os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.t, err)
	must(s.t, unix.IoctlSetPointerInt(int(master.Fd()), unix.TIOCSPTLCK, 0))
	number, err := unix.IoctlGetUint32(int(master.Fd()), unix.TIOCGPTN)
	must(s.t, err)
	device, err := os.OpenFile(fmt.Sprint("/dev/pts/", number), os.O_RDWR|syscall.O_NOCTTY, 0)
	must(s.t, err)
	s.t.Cleanup(func() { device.Close(); master.Close() })

	cmd := s.command(args...)
	cmd.Stdin, cmd.Stdout, cmd.Stderr, cmd.SysProcAttr.Setctty = device, device, device, true
	j := terminalJob{s.launch(cmd), master}
	go func() { _, _ = io.Copy(j.out, master) }()
	return j
}

func (j terminalJob) await(text string) terminalJob {
	j.t.Helper()
	eventually(j.t, "the terminal to show "+text, func() bool { return strings.Contains(j.out.text(), text) })
	return j
}

func (j terminalJob) answer(prompt, keys string) terminalJob {
	j.t.Helper()
	fmt.Fprint(j.await(prompt).keyboard, keys)
	return j
}

func TestCommandsOnATerminal(t *testing.T) {
	t.Parallel()
	b := startBroker(t)

	parallel(t, "passwords are asked for and not shown", func(t *testing.T) {
		s, sh := b.newStream(t, nil), b.shell(t)
		sh.startOnTerminal("users", "add", "ann").answer("New password", "s3cret\n").answer("again", "other\n").await("differ").end(1)
		printed{t, sh.startOnTerminal("users", "add", "ann").answer("New password", "s3cret\n").answer("again", "s3cret\n").await("Added").end(0)}.lacks("s3cret")
		printed{t, sh.startOnTerminal("publish", s.name, "--url", "amqp://ann@"+b.amqpAddr).
			answer("Password for amqp://ann@", "s3cret\n").answer("Ctrl-D", "typed\n\x04").await("1 message confirmed").end(0)}.lacks("s3cret")
	})

	parallel(t, "Ctrl-C at a prompt brings the echo back", func(t *testing.T) {
		j := b.shell(t).startOnTerminal("users", "add", "bob").answer("New password", "\x03")
		j.end(130)
		state, err := unix.IoctlGetTermios(int(j.keyboard.Fd()), unix.TCGETS)
		if must(t, err); state.Lflag&unix.ECHO == 0 {
			t.Fatal("the echo is off")
		}
	})

	parallel(t, "bodies cannot drive it", func(t *testing.T) {
		s := b.newStream(t, nil)
		s.send(message{Body: []byte("é\x1b[2J\xff\nfalse line")})
		b.shell(t).startOnTerminal("tail", s.name, "--count", "1").await(`é\x1b[2J\xff\nfalse line`).end(0)
	})

	parallel(t, "a person is asked before messages are lost", func(t *testing.T) {
		s, sh := b.newStream(t, nil), b.shell(t)
		s.publish(3)
		sh.startOnTerminal("streams", "delete", s.name).answer("its 3 messages? [y/N]", "\n").end(1)
		s.expectCount(3)
		sh.startOnTerminal("streams", "purge", s.name).answer("[y/N]", "y\n").end(0)
		s.expectCount(0)
		s.publish(1)
		sh.startOnTerminal("streams", "delete", s.name, "-y").end(0)
		b.connect(t).expectNoQueue(s.name)
	})
}
