package box

import (
	"context"
	"errors"
	"io"
	"net"
	"os"
	"sync"
	"syscall"
	"time"

	"runnel/internal/units"
)

// pingBytes is about the size of a small message with its frames.
const pingBytes = 100

// A Pair is both ends of a TCP connection on loopback.
type Pair struct{ Client, Server *net.TCPConn }

// NewPair connects a pair, which is closed when ctx ends.
func NewPair(ctx context.Context) (Pair, error) {
	listener, err := net.ListenTCP("tcp", &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1)})
	if err != nil {
		return Pair{}, err
	}
	defer listener.Close()
	client, err := net.DialTCP("tcp", nil, listener.Addr().(*net.TCPAddr))
	if err != nil {
		return Pair{}, err
	}
	context.AfterFunc(ctx, func() { client.Close() })
	server, err := listener.AcceptTCP()
	if err != nil {
		return Pair{}, err
	}
	context.AfterFunc(ctx, func() { server.Close() })
	if server.RemoteAddr().String() != client.LocalAddr().String() {
		return Pair{}, errors.New("another program connected to the port first")
	}
	skipPacing(server)
	return Pair{client, server}, nil
}

// echo answers pings until the connection ends.
func echo(conn io.ReadWriter) {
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

func ping(conn io.ReadWriter, message []byte) error {
	if _, err := conn.Write(message); err != nil {
		return err
	}
	_, err := io.ReadFull(conn, message)
	return err
}

// roundTripTime uses sockets that block, so that each end has a thread for the
// kernel to wake, as two programs have. Go would run both ends on one.
func roundTripTime(ctx context.Context, total time.Duration) (float64, error) {
	const maxPings = 20_000
	ctx, closePair := context.WithCancel(ctx)
	defer closePair()
	pair, err := NewPair(ctx)
	if err != nil {
		return 0, err
	}
	client, err := blocking(pair.Client)
	if err != nil {
		return 0, err
	}
	defer client.Close()
	server, err := blocking(pair.Server)
	if err != nil {
		return 0, err
	}
	go func() {
		defer server.Close()
		echo(server)
	}()
	message := make([]byte, pingBytes)
	return medianTime(ctx, total, maxPings, func() error { return ping(client, message) })
}

func blocking(conn *net.TCPConn) (*os.File, error) {
	file, err := conn.File()
	if err != nil {
		return nil, err
	}
	if err := syscall.SetNonblock(int(file.Fd()), false); err != nil {
		file.Close()
		return nil, err
	}
	return file, nil
}

// RoundTripRate returns how many round trips a second some connections make in
// total, with one under way on each.
func RoundTripRate(ctx context.Context, total time.Duration, connections int) (float64, error) {
	const mostEach = 1000
	ctx, closePairs := context.WithCancel(ctx)
	defer closePairs()
	pairs := make([]Pair, connections)
	for i := range pairs {
		var err error
		if pairs[i], err = NewPair(ctx); err != nil {
			return 0, err
		}
		go echo(pairs[i].Server)
	}
	rate, err := BestRate(ctx, total, 1, mostEach, func(count int) (time.Duration, error) {
		var running sync.WaitGroup
		errs := make([]error, connections)
		start := time.Now()
		for i, pair := range pairs {
			running.Go(func() {
				message := make([]byte, pingBytes)
				for n := 0; n < count && errs[i] == nil; n++ {
					errs[i] = ping(pair.Client, message)
				}
			})
		}
		running.Wait()
		return time.Since(start), errors.Join(errs...)
	})
	return rate * float64(connections), err
}

// loopbackRate times sending a cached file with sendfile, which copies least.
func loopbackRate(ctx context.Context, dir string, total time.Duration, maxBytes int64) (float64, error) {
	// The file outgrows the processor's cache, as a stream does.
	const mostBytes, readBytes, mostPasses = 32 * units.MiB, 512 * units.KiB, 32
	file, err := os.CreateTemp(dir, "probe")
	if err != nil {
		return 0, err
	}
	defer file.Close()
	buffer, fileBytes := noise(readBytes), int64(0)
	for err = os.Remove(file.Name()); err == nil && fileBytes < min(maxBytes, mostBytes); fileBytes += readBytes {
		_, err = file.Write(buffer)
	}
	if err != nil {
		return 0, err
	}
	ctx, closePair := context.WithCancel(ctx)
	defer closePair()
	pair, err := NewPair(ctx)
	if err != nil {
		return 0, err
	}
	passes, err := BestRate(ctx, total, 1, mostPasses, func(count int) (time.Duration, error) {
		start := time.Now()
		sent := make(chan error, 1)
		go func() { sent <- sendRepeatedly(pair.Server, file, count) }()
		for left := int64(count) * fileBytes; left > 0; {
			n, err := pair.Client.Read(buffer)
			if err != nil {
				pair.Client.Close()
				return 0, errors.Join(err, <-sent)
			}
			left -= int64(n)
		}
		return time.Since(start), <-sent
	})
	return passes * float64(fileBytes), err
}

// sendRepeatedly closes the connection if it fails, so that its reader does not wait.
func sendRepeatedly(conn *net.TCPConn, file *os.File, count int) error {
	for range count {
		_, err := file.Seek(0, io.SeekStart)
		if err == nil {
			_, err = conn.ReadFrom(file)
		}
		if err != nil {
			conn.Close()
			return err
		}
	}
	return nil
}
