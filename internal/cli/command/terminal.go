package command

import (
	"bufio"
	"errors"
	"fmt"
	"io"
	"os"
	"strings"

	"golang.org/x/sys/unix"
)

// IsTerminal takes a standard stream.
func IsTerminal(stream any) bool {
	file, ok := stream.(*os.File)
	if !ok {
		return false
	}
	_, err := unix.IoctlGetTermios(int(file.Fd()), getTermios)
	return err == nil
}

// readLine reads one answer from a terminal, which gives a line at a time. A failure is an empty answer.
func readLine(terminal io.Reader) string {
	line, _ := bufio.NewReader(terminal).ReadString('\n')
	return line
}

var YesOption = Option{Name: "yes", Short: "y", Summary: "do not ask first on a terminal"}

// Confirm asks a person before something is lost. A script is not asked.
func (c Call) Confirm(format string, args ...any) error {
	if c.Has(YesOption) || !IsTerminal(c.Stdin) || !IsTerminal(c.Stderr) {
		return nil
	}
	fmt.Fprint(c.Stderr, Printable(fmt.Sprintf(format, args...)), " [y/N] ")
	answer := strings.ToLower(strings.TrimSpace(readLine(c.Stdin)))
	if answer != "y" && answer != "yes" {
		return errors.New("nothing was changed")
	}
	return nil
}

// WhenReaderLeaves calls gone if w is a pipe whose other end closes. Otherwise
// only a write would tell, and a quiet stream gives nothing to write.
func WhenReaderLeaves(w io.Writer, gone func()) {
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
