package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"net"
	"sync/atomic"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/link/client"
)

// link is one connection to the far side.
type link struct {
	conn   *client.Conn
	socket *pacedConn
	timing timing
	user   string
	lost   chan *amqp091.Error
	// toRabbitMQ says that some headers must go as text.
	toRabbitMQ bool
	// blockedBy is the far side's reason while it blocks publishers.
	blockedBy atomic.Pointer[string]
}

// dial reads the password and the certificates anew each time, so renewing them needs no reload.
func dial(ctx context.Context, entry config.Forward, sourceName string, t timing, wake signal) (*link, error) {
	password, err := entry.ReadPassword()
	if err != nil {
		return nil, err
	}
	l := &link{timing: t, user: entry.Target().User}
	endpoint := client.Endpoint{
		URL: entry.Target().String(), Password: password, CAFile: entry.CAFile, CertFile: entry.CertFile, KeyFile: entry.KeyFile,
		Name: "runnel uplink " + entry.Name, Heartbeat: t.heartbeat, Properties: amqp091.Table{uplink.ClientProperty: sourceName},
		WrapConn: func(socket net.Conn) net.Conn {
			l.socket = newPacedConn(socket, t.silence)
			return l.socket
		},
	}
	ctx, cancel := context.WithTimeoutCause(ctx, t.connect, fmt.Errorf("no answer within %v", t.connect))
	defer cancel()
	if l.conn, err = endpoint.Dial(ctx); err != nil {
		return nil, err
	}
	l.toRabbitMQ = l.conn.Properties["product"] == "RabbitMQ"
	// Under a low cap, a handshake would not finish in time.
	l.socket.bytesPerSecond.Store(entry.MaxBytesPerSecond)
	l.lost = l.conn.NotifyClose(make(chan *amqp091.Error, 1))
	go l.watchBlocks(l.conn.NotifyBlocked(make(chan amqp091.Blocking, 1)), wake)
	return l, nil
}

// watchBlocks ends with the connection.
func (l *link) watchBlocks(changes <-chan amqp091.Blocking, wake signal) {
	for change := range changes {
		if change.Active {
			l.blockedBy.Store(&change.Reason)
		} else {
			l.blockedBy.Store(nil)
		}
		wake.Wake()
	}
}

// call makes a request, and gives up the connection if no reply comes.
func (l *link) call(ctx context.Context, request func() error) error {
	ctx, cancel := context.WithTimeoutCause(ctx, l.timing.answer, fmt.Errorf("the far side did not reply within %v", l.timing.answer))
	defer cancel()
	defer context.AfterFunc(ctx, func() { l.socket.abort(context.Cause(ctx)) })()
	if err := request(); err != nil {
		return l.explain(err)
	}
	return nil
}

// explain looks behind the library's error, which often says only that something is closed.
func (l *link) explain(err error) error {
	select {
	case fault := <-l.lost:
		if fault != nil {
			err = fault
		}
	default:
	}
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && fault.Server {
		return fmt.Errorf("the far side closed the connection: %w", client.Explain(err))
	}
	return cmp.Or(l.socket.abortCause(), client.Explain(err))
}

func (l *link) close() {
	defer time.AfterFunc(l.timing.stopGrace/2, l.conn.Abort).Stop()
	_ = l.conn.Close() // all that counts has been confirmed
}
