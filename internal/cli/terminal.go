package cli

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"runnel/internal/client"
)

var (
	errNoTerminal  = errors.New("there is no terminal to ask for a password")
	errInterrupted = withStatus(exitInterrupted, errors.New("interrupted"))
)

// isTerminal takes a standard stream.
func isTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), getTermios)
	return err == nil
}

// askPassword reads a line from the user's terminal, without showing it. It
// leaves standard input alone, which may be carrying messages.
func askPassword(prompt string) (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", errNoTerminal
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	shown, err := unix.IoctlGetTermios(fd, getTermios)
	if err != nil {
		return "", errNoTerminal
	}
	// Dying of Ctrl-C would leave the terminal without its echo.
	interrupts := make(chan os.Signal, 1)
	signal.Notify(interrupts, syscall.SIGINT, syscall.SIGTERM)
	defer signal.Stop(interrupts)
	hidden := *shown
	hidden.Lflag = hidden.Lflag&^unix.ECHO | unix.ICANON | unix.ISIG
	if err := unix.IoctlSetTermios(fd, setTermios, &hidden); err != nil {
		return "", fmt.Errorf("cannot hide the password: %w", err)
	}
	defer func() {
		_ = unix.IoctlSetTermios(fd, setTermios, shown) // nothing more can be done
		fmt.Fprintln(terminal)
	}()

	fmt.Fprint(terminal, printable(prompt))
	lines := make(chan string, 1)
	go func() { lines <- readLine(terminal) }()
	select {
	case line := <-lines:
		return client.PasswordFrom(strings.NewReader(line))
	case <-interrupts:
		return "", errInterrupted
	}
}

// readLine reads one answer from a terminal, which gives a line at a time. A failure is an empty answer.
func readLine(terminal io.Reader) string {
	line, _ := bufio.NewReader(terminal).ReadString('\n')
	return line
}

var yesOption = option{name: "yes", short: "y", summary: "do not ask first on a terminal"}

// confirm asks a person before something is lost. A script is not asked.
func (c call) confirm(format string, args ...any) error {
	if c.has(yesOption) || !isTerminal(c.stdin) || !isTerminal(c.stderr) {
		return nil
	}
	fmt.Fprint(c.stderr, printable(fmt.Sprintf(format, args...)), " [y/N] ")
	if answer := strings.ToLower(strings.TrimSpace(readLine(c.stdin))); answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// whenReaderLeaves calls gone if w is a pipe whose other end closes. Otherwise
// only a write would tell, and a quiet stream gives nothing to write.
func whenReaderLeaves(w io.Writer, gone func()) {
	file, ok := w.(*os.File)
	if !ok {
		return
	}
	if info, err := file.Stat(); err != nil || info.Mode()&os.ModeNamedPipe == 0 {
		return
	}
	go func() {
		watched := []unix.PollFd{{Fd: int32(file.Fd())}}
		_, err := unix.Poll(watched, -1)
		for errors.Is(err, unix.EINTR) {
			_, err = unix.Poll(watched, -1)
		}
		if err == nil && watched[0].Revents&(unix.POLLERR|unix.POLLHUP) != 0 {
			gone()
		}
	}()
}
