package amqp091

import (
	"errors"
	"io"
	"log/slog"
	"net"
	"os"
	"sync"
	"syscall"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/internal/broker"
	"runnel/internal/config"
	"runnel/test/support/memfs"
)

const (
	// patience bounds every wait. Only a failing test uses it up.
	patience = 30 * time.Second

	testFrameMax = 128 << 10
	testStream   = "s"
)

var loopback = &net.TCPAddr{IP: net.IPv4(127, 0, 0, 1), Port: 40000}

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// rig is a server on a file system in memory. Clients come through
// socket pairs, with any address and no network.
type rig struct {
	t      *testing.T
	server *Server
	fs     *memfs.FS
	// socketBytes, if set, is the send buffer of the server's later sockets.
	socketBytes int
	// stop ends the server and the broker, at the latest when the test ends.
	stop func()
}

func startRig(t *testing.T, changes ...func(*config.Config)) *rig {
	t.Helper()
	cfg, logger := config.Default(), slog.New(slog.DiscardHandler)
	cfg.DataDir = "/data"
	for _, change := range changes {
		change(&cfg)
	}
	r := &rig{t: t, fs: memfs.New()}
	b, err := broker.Open(broker.Options{Config: cfg, Logger: logger, FS: r.fs})
	must(t, err)
	r.server = New(b, Options{Config: cfg, Logger: logger})
	r.stop = sync.OnceFunc(func() {
		r.server.Shutdown()
		if err := b.Close(); err != nil {
			t.Errorf("stopping: %v", err)
		}
	})
	t.Cleanup(r.stop)
	return r
}

// disguised is a socket that claims a peer.
type disguised struct {
	*net.UnixConn
	peer net.Addr
}

func (d disguised) RemoteAddr() net.Addr { return d.peer }

// peer is a client that is driven frame by frame. Reading allocates nothing.
type peer struct {
	t      *testing.T
	socket *net.UnixConn
	// buffer[start:end] has been read and not yet parsed.
	buffer     []byte
	start, end int
}

func (r *rig) dial(from net.Addr) *peer {
	r.t.Helper()
	fds, err := syscall.Socketpair(syscall.AF_UNIX, syscall.SOCK_STREAM, 0)
	must(r.t, err)
	var ends [2]*net.UnixConn
	for i, fd := range fds {
		file := os.NewFile(uintptr(fd), "socket")
		socket, err := net.FileConn(file)
		must(r.t, errors.Join(err, file.Close()))
		ends[i] = socket.(*net.UnixConn)
	}
	r.t.Cleanup(func() { ends[0].Close() })
	must(r.t, ends[0].SetDeadline(time.Now().Add(patience)))
	if r.socketBytes > 0 {
		must(r.t, ends[1].SetWriteBuffer(r.socketBytes))
	}
	r.server.Take(disguised{ends[1], from})
	return &peer{t: r.t, socket: ends[0], buffer: make([]byte, 2*testFrameMax)}
}

// connect logs in, opens channel 1 and declares testStream.
func (r *rig) connect() *peer {
	r.t.Helper()
	return r.connectTuned(amqp.ConnectionTuneOk{})
}

func (r *rig) connectTuned(limits amqp.ConnectionTuneOk) *peer {
	r.t.Helper()
	p := r.dial(loopback)
	p.sendLogin()
	p.expect(&amqp.ConnectionTune{})
	p.write(frames(0, &limits))
	p.call(0, &amqp.ConnectionOpen{VirtualHost: "/"}, &amqp.ConnectionOpenOk{})
	p.call(1, &amqp.ChannelOpen{}, &amqp.ChannelOpenOk{})
	p.call(1, declareStream(testStream), &amqp.QueueDeclareOk{})
	return p
}

func (p *peer) sendLogin() {
	p.t.Helper()
	p.write([]byte(amqp.ProtocolHeader))
	p.expect(&amqp.ConnectionStart{})
	p.write(frames(0, &amqp.ConnectionStartOk{Mechanism: "PLAIN", Response: "\x00guest\x00guest", Locale: "en_US"}))
}

func declareStream(name string) *amqp.QueueDeclare {
	return &amqp.QueueDeclare{Queue: name, Durable: true, Arguments: amqp.Table{}.With("x-queue-type", amqp.String("stream"))}
}

func frames(channel uint16, methods ...amqp.Method) (data []byte) {
	for _, method := range methods {
		data = method.Append(data, channel)
	}
	return data
}

// publishStart encodes a publish to testStream, up to its body.
func publishStart(channel uint16, headers amqp.Table, bodyBytes int) []byte {
	header := amqp.ContentHeader{BodySize: uint64(bodyBytes), Properties: amqp.BasicProperties{Headers: headers}.Append(nil)}
	return header.Append(frames(channel, &amqp.BasicPublish{RoutingKey: []byte(testStream)}), channel)
}

func publishFrames(headers amqp.Table, bodyBytes int) []byte {
	return amqp.AppendBody(publishStart(1, headers, bodyBytes), 1, make([]byte, bodyBytes), testFrameMax)
}

func (p *peer) write(data []byte) {
	if _, err := p.socket.Write(data); err != nil {
		p.t.Fatal(err)
	}
}

// nextFrame returns a frame that is borrowed until the next call.
func (p *peer) nextFrame() (amqp.Frame, error) {
	for {
		frame, size, err := amqp.ParseFrame(p.buffer[p.start:p.end], testFrameMax)
		if err == nil {
			p.start += size
		}
		if !errors.Is(err, amqp.ErrIncomplete) {
			return frame, err
		}
		p.start, p.end = 0, copy(p.buffer, p.buffer[p.start:p.end])
		n, err := p.socket.Read(p.buffer[p.end:])
		if err != nil {
			return frame, err
		}
		p.end += n
	}
}

// nextMethod skips content frames.
func (p *peer) nextMethod() amqp.Frame {
	for {
		frame, err := p.nextFrame()
		if err != nil {
			p.t.Fatal(err)
		}
		if frame.Type == amqp.FrameMethod {
			return frame
		}
	}
}

// expect decodes the next method, which has to be of this kind.
func (p *peer) expect(want amqp.Method) {
	frame := p.nextMethod()
	if frame.MethodID() != want.ID() {
		p.t.Helper()
		got, _ := amqp.DecodeMethod(frame.Payload)
		p.t.Fatalf("got %v %+v, want %v", frame.MethodID(), got, want.ID())
	}
	if err := want.Decode(frame.Payload); err != nil {
		p.t.Fatal(err)
	}
}

func (p *peer) call(channel uint16, request, reply amqp.Method) {
	p.t.Helper()
	p.write(frames(channel, request))
	p.expect(reply)
}

// roundTrip returns once the server has handled everything sent so far.
func (p *peer) roundTrip() {
	p.t.Helper()
	p.call(1, &amqp.BasicQos{}, &amqp.BasicQosOk{})
}

// readToEnd expects nothing but sound frames until the server hangs up.
func (p *peer) readToEnd() {
	p.t.Helper()
	for {
		frame, err := p.nextFrame()
		if errors.Is(err, io.EOF) || errors.Is(err, syscall.ECONNRESET) {
			return
		}
		must(p.t, err)
		if frame.Type == amqp.FrameMethod {
			_, err := amqp.DecodeMethod(frame.Payload)
			must(p.t, err)
		}
	}
}
