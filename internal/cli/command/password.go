package command

import (
	"errors"
	"fmt"
	"os"
	"os/signal"
	"strings"
	"syscall"

	"golang.org/x/sys/unix"

	"runnel/internal/link/client"
)

const PasswordVariable = "RUNNEL_PASSWORD"

var PasswordFileOption = Option{Name: "password-file", Placeholder: "FILE", Summary: `read the password from this file; "-" is standard input`}

var ErrNoTerminal = errors.New("there is no terminal to ask for a password")

// GivenPassword returns the password in --password-file or the environment, or "".
func (c Call) GivenPassword() (string, error) {
	switch {
	case c.Value(PasswordFileOption) == "-":
		return client.PasswordFrom(c.Stdin)
	case c.Has(PasswordFileOption):
		return client.ReadPassword(c.Value(PasswordFileOption))
	}
	return c.Variable(PasswordVariable), nil
}

// AskPassword reads a line from the user's terminal, without showing it. It
// leaves standard input alone, which may be carrying messages.
func AskPassword(prompt string) (string, error) {
	terminal, err := os.OpenFile("/dev/tty", os.O_RDWR, 0)
	if err != nil {
		return "", ErrNoTerminal
	}
	defer terminal.Close()
	fd := int(terminal.Fd())
	shown, err := unix.IoctlGetTermios(fd, getTermios)
	if err != nil {
		return "", ErrNoTerminal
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

	fmt.Fprint(terminal, Printable(prompt))
	lines := make(chan string, 1)
	go func() { lines <- readLine(terminal) }()
	select {
	case line := <-lines:
		return client.PasswordFrom(strings.NewReader(line))
	case <-interrupts:
		return "", ErrInterrupted
	}
}
