package systemd

import (
	"fmt"
	"log/slog"
	"net"
	"os"
	"strconv"
	"strings"
	"sync/atomic"
	"time"
	"unicode"

	"golang.org/x/sys/unix"
)

const (
	// maxStatusBytes keeps a message well below the 4 KiB at which systemd drops it.
	maxStatusBytes = 1024
	// sendTimeout bounds the wait for a systemd that has stopped reading.
	sendTimeout = 5 * time.Second
)

// A Notifier tells systemd the state of this process. It is safe for concurrent use.
type Notifier struct {
	socket   string        // "" outside systemd
	watchdog time.Duration // 0 if there is none
	logger   *slog.Logger
	failing  atomic.Bool
}

// NewNotifier reads the variables that systemd sets.
func NewNotifier(getenv func(string) string, logger *slog.Logger) *Notifier {
	n := &Notifier{socket: getenv("NOTIFY_SOCKET"), logger: logger}
	if pid := getenv("WATCHDOG_PID"); pid == "" || isThisProcess(pid) {
		// 52 bits of microseconds cannot overflow a Duration.
		if microseconds, err := strconv.ParseUint(getenv("WATCHDOG_USEC"), 10, 52); err == nil {
			n.watchdog = time.Duration(microseconds) * time.Microsecond
		}
	}
	return n
}

// isThisProcess tells our variables from those that a parent has leaked.
func isThisProcess(pid string) bool { return pid == strconv.Itoa(os.Getpid()) }

// Ready ends a start or a reload.
func (n *Notifier) Ready(status string) { n.send("READY=1", statusField(status)) }

// Reloading starts a reload.
func (n *Notifier) Reloading() {
	var now unix.Timespec
	_ = unix.ClockGettime(unix.CLOCK_MONOTONIC, &now) // every kernel has this clock
	n.send("RELOADING=1", fmt.Sprint("MONOTONIC_USEC=", now.Nano()/1000), statusField("Reloading"))
}

// Stopping starts a shutdown.
func (n *Notifier) Stopping() { n.send("STOPPING=1", statusField("Stopping")) }

// statusField keeps text on its line, where it cannot pass for another field.
func statusField(text string) string {
	text = strings.Map(func(r rune) rune {
		if unicode.IsPrint(r) {
			return r
		}
		return ' '
	}, text)
	return "STATUS=" + strings.ToValidUTF8(text[:min(len(text), maxStatusBytes)], "")
}

// send logs the first of a run of failures. None is a reason to stop serving.
func (n *Notifier) send(fields ...string) {
	if n.socket == "" {
		return
	}
	err := sendDatagram(n.socket, strings.Join(fields, "\n")+"\n")
	wasFailing := n.failing.Swap(err != nil)
	if err != nil && !wasFailing {
		n.logger.Warn("cannot notify systemd", "error", err)
	}
}

// sendDatagram dials each time, so it outlives a socket that is made anew.
func sendDatagram(socket, message string) error {
	conn, err := net.DialUnix("unixgram", nil, &net.UnixAddr{Name: socket, Net: "unixgram"})
	if err != nil {
		return err
	}
	defer conn.Close()
	if err := conn.SetWriteDeadline(time.Now().Add(sendTimeout)); err != nil {
		return err
	}
	_, err = conn.Write([]byte(message))
	return err
}
