package link

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"time"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/amqp"
	"runnel/internal/broker/batch"
	"runnel/internal/config"
	"runnel/internal/link/client"
	"runnel/internal/link/direct"
)

// amqpConn is a connection that has logged in to an AMQP broker. It has either direct or library.
type amqpConn struct {
	*connection
	direct *direct.Conn
	// batches says that both ends speak them.
	batches bool
	library *client.Conn
	lost    chan *amqp091.Error
}

type amqpOptions struct {
	// properties are more client properties.
	properties amqp.Table
	// alwaysDirect keeps the library out, even if the far side offers no batches.
	alwaysDirect bool
}

func (r *runner) dialAMQP(ctx context.Context, target config.Target, options amqpOptions) (*amqpConn, error) {
	a := new(amqpConn)
	_, err := r.connect(ctx, target, func(c *connection) error {
		a.connection = c
		greeting := direct.Greet(c.Conn)
		err := a.login(greeting, &r.config, options)
		fault, _ := errors.AsType[*amqp091.Error](err)
		if err != nil && (isTLSRefusal(greeting.Err()) || fault != nil && (fault.Code == amqp091.AccessRefused || fault.Code == amqp091.NotAllowed)) {
			return refusedLogin{err}
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	if a.batches {
		r.report.setProtocol("batches")
	} else {
		r.report.setProtocol("amqp")
	}
	return a, nil
}

func (a *amqpConn) login(greeting *direct.Greeting, entry *config.Forward, options amqpOptions) (err error) {
	name := "runnel uplink " + entry.Name
	a.batches = batch.Offered(greeting.Properties())
	if !a.batches && !options.alwaysDirect {
		endpoint := client.Endpoint{
			URL: a.target.String(), Password: a.password, CertFile: entry.CertFile,
			Name: name, Heartbeat: a.timing.heartbeat, Properties: libraryTable(options.properties),
		}
		if a.library, err = endpoint.Login(greeting.Replay()); err != nil {
			return err
		}
		a.lost = a.library.NotifyClose(make(chan *amqp091.Error, 1))
		go a.watchBlocks(a.library.NotifyBlocked(make(chan amqp091.Blocking, 1)))
		return nil
	}
	properties := append(amqp.Table(nil).With("connection_name", amqp.String(name)), options.properties...)
	if a.batches {
		properties = properties.With(batch.Property, amqp.Int32(batch.Version))
	}
	a.direct, err = greeting.Login(direct.Options{
		// The defaults are those of an AMQP URL.
		User: cmp.Or(a.target.User, "guest"), Password: cmp.Or(a.password, "guest"), External: a.target.User == "" && entry.CertFile != "",
		VHost: a.target.VHost, Heartbeat: a.timing.heartbeat, Properties: properties, Blocked: a.setBlocked,
	})
	return client.Explain(err)
}

// watchBlocks ends with the connection.
func (a *amqpConn) watchBlocks(changes <-chan amqp091.Blocking) {
	for change := range changes {
		if change.Active {
			a.setBlocked(&change.Reason)
		} else {
			a.setBlocked(nil)
		}
	}
}

func (a *amqpConn) base() *connection { return a.connection }

// explain looks behind an error that has ended the connection, which often says only that something is closed.
func (a *amqpConn) explain(err error) error {
	select {
	case fault := <-a.lost:
		if fault != nil {
			err = fault
		}
	default:
	}
	fault, _ := errors.AsType[*amqp091.Error](err)
	if fault == nil || !fault.Server {
		return cmp.Or(a.socket.abortCause(), client.Explain(err))
	}
	if fault.Code == amqp091.ConnectionForced {
		return fmt.Errorf("%w: %w", errGoingAway, client.Explain(err))
	}
	// Any other reason may be the far side's own trouble.
	malformed := fault.Code == amqp091.FrameError || fault.Code == amqp091.SyntaxError
	return &closedOver{reason: fault.Reason, lasting: malformed}
}

// close says goodbye. All that counts has been confirmed, so it does not wait long.
func (a *amqpConn) close() {
	abort := func() { a.socket.abort(nil) }
	defer abort()
	defer time.AfterFunc(a.timing.stopGrace/2, abort).Stop()
	if a.library != nil {
		_ = a.library.Close()
		return
	}
	a.direct.Goodbye()
	select {
	case <-a.direct.Ended():
	case <-a.socket.closed:
	}
}

// channelClosed is the end of a transfer whose channel the far side has closed.
func channelClosed(code int, reason string) *endedOver {
	lasting := code == amqp091.AccessRefused || code == amqp091.NotFound || code == amqp091.PreconditionFailed
	return &endedOver{reason: reason, lasting: lasting}
}

const nacked = "was nacked; the queue or the disk there may be full"
