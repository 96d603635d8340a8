package box

import (
	"context"
	"io"
	"net"
	"os"
	"syscall"
	"time"

	"runnel/internal/bench/task"
	"runnel/internal/units"
)

// pingBytes is about the size of a small message with its frames.
const pingBytes = 100

// Connect returns both ends of a TCP connection on loopback, which is closed when g ends.
func Connect(g *task.Group) (client, server *net.TCPConn) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	g.Check(err)
	defer listener.Close()
	client, err = net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	g.Check(err)
	context.AfterFunc(g, func() { client.Close() })
	server, err = listener.AcceptTCP()
	g.Check(err)
	context.AfterFunc(g, func() { server.Close() })
	if server.RemoteAddr().String() != client.LocalAddr().String() {
		g.Failf("another program connected to the port first")
	}
	skipPacing(server)
	return client, server
}

// echo answers pings until the connection ends, and then closes it.
func echo(conn io.ReadWriteCloser) {
	defer conn.Close()
	message := make([]byte, pingBytes)
	for {
		if _, err := io.ReadFull(conn, message); err != nil {
			return
		}
		if _, err := conn.Write(message); err != nil {
			return
		}
	}
}

func ping(g *task.Group, conn io.ReadWriter, message []byte) {
	_, err := conn.Write(message)
	g.Check(err)
	_, err = io.ReadFull(conn, message)
	g.Check(err)
}

// roundTripTime uses sockets that block, so that each end has a thread for the
// kernel to wake, as two programs have. Go would run both ends on one.
func roundTripTime(g *task.Group, total time.Duration) float64 {
	const maxPings = 20_000
	blocking := func(conn *net.TCPConn) *os.File {
		defer conn.Close()
		file, err := conn.File()
		g.Check(err)
		g.Check(syscall.SetNonblock(int(file.Fd()), false))
		return file
	}
	near, far := Connect(g)
	client, message := blocking(near), make([]byte, pingBytes)
	defer client.Close()
	go echo(blocking(far))
	return medianTime(g, total, maxPings, func() { ping(g, client, message) })
}

// RoundTripRate returns how many round trips a second some connections make in
// total, with one under way on each. They stay open until g ends.
func RoundTripRate(g *task.Group, total time.Duration, connections int) float64 {
	const mostEach = 1000
	var clients []net.Conn
	for range connections {
		client, server := Connect(g)
		clients = append(clients, client)
		go echo(server)
	}
	return float64(connections) * BestRate(g, total, 1, mostEach, func(g *task.Group, count int) time.Duration {
		var tasks []func()
		for _, client := range clients {
			message := make([]byte, pingBytes)
			tasks = append(tasks, func() {
				for range count {
					ping(g, client, message)
				}
			})
		}
		return Time(g, tasks...)
	})
}

// loopbackRate times sending a cached file with sendfile, which copies least.
func loopbackRate(g *task.Group, dir string, total time.Duration, maxBytes int64) float64 {
	// The file outgrows the processor's cache, as a stream does.
	const mostBytes, readBytes, mostPasses = 32 * units.MiB, 512 * units.KiB, 32
	file, err := os.CreateTemp(dir, "probe")
	g.Check(err)
	defer file.Close()
	g.Check(os.Remove(file.Name()))
	buffer, fileBytes := Noise(readBytes), int64(0)
	for ; fileBytes < min(maxBytes, mostBytes); fileBytes += readBytes {
		_, err := file.Write(buffer)
		g.Check(err)
	}
	client, server := Connect(g)
	// The trials share the connection, so a failure ends the group that closes it.
	return float64(fileBytes) * BestRate(g, total, 1, mostPasses, func(_ *task.Group, passes int) time.Duration {
		return Time(g, func() {
			for range passes {
				_, err := file.Seek(0, io.SeekStart)
				g.Check(err)
				_, err = server.ReadFrom(file)
				g.Check(err)
			}
		}, func() {
			for left := int64(passes) * fileBytes; left > 0; {
				n, err := client.Read(buffer)
				g.Check(err)
				left -= int64(n)
			}
		})
	})
}
