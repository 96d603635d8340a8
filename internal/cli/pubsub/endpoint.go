// Package pubsub has publish and tail, the commands that are AMQP clients of any broker.
package pubsub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"strings"
	"syscall"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/link/client"
)

const (
	urlVariable = "RUNNEL_URL"
	defaultURL  = "amqp://localhost:5672"
	Guest       = "guest"
)

var (
	urlOption = command.Option{Name: "url", Placeholder: "URL",
		Summary: "amqp[s]://USER@HOST:PORT/VHOST (default: " + urlVariable + ", else this machine, as guest)"}
	urlVHostOption = command.Option{Name: local.VHostOption.Name, Placeholder: "NAME", Summary: "the virtual host, in place of the URL's"}
	caFileOption   = command.Option{Name: "ca-file", Placeholder: "FILE", Summary: "trust these authorities, not the system's"}
	certFileOption = command.Option{Name: "cert-file", Placeholder: "FILE", Summary: "a client certificate; it is the login if the URL has no user"}
	keyFileOption  = command.Option{Name: "key-file", Placeholder: "FILE", Summary: "the certificate's key"}
)

const passwordHelp = `A password comes from --password-file, ` + command.PasswordVariable + `, the URL in
` + urlVariable + `, or a prompt. It is refused in --url, where other users could see it.`

// amqpOptions returns the flags of a command that is an AMQP client.
func amqpOptions(own ...command.Option) []command.Option {
	return append(own, command.JSONOption, urlOption, urlVHostOption, command.PasswordFileOption, caFileOption, certFileOption, keyFileOption)
}

// Endpoint gathers where to connect, and asks for the password if nothing gives it.
func Endpoint(c command.Call, name string) (e client.Endpoint, err error) {
	e = client.Endpoint{
		URL: c.ValueOr(urlOption, c.Variable(urlVariable)), VHost: c.Value(local.VHostOption), Name: name,
		CAFile: c.Value(caFileOption), CertFile: c.Value(certFileOption), KeyFile: c.Value(keyFileOption),
	}
	origin := urlVariable
	if c.Has(urlOption) {
		origin = urlOption.Flag()
	} else if e.URL == "" {
		if e.URL, err = localURL(c); err != nil {
			return e, err
		}
	}
	parsed, err := client.ParseURL(e.URL)
	if err != nil {
		return e, command.UsageErrorf("%s: %w", origin, err)
	}
	if err := e.Check(); err != nil {
		return e, command.WithStatus(command.ExitUsage, err)
	}
	password, hasPassword := parsed.User.Password()
	if hasPassword && c.Has(urlOption) && password != Guest {
		return e, command.UsageErrorf("--url holds a password, which every user of this machine can see; "+
			"put the URL in %s, or leave the password out and use --password-file, %s or the prompt", urlVariable, command.PasswordVariable)
	}
	e.Password, err = c.GivenPassword()
	if err != nil || e.Password != "" || hasPassword {
		return e, err
	}
	if user := parsed.User.Username(); user != "" && user != Guest && !parsed.Query().Has("auth_mechanism") {
		e.Password, err = command.AskPassword(fmt.Sprintf("Password for %s: ", e))
	}
	if errors.Is(err, command.ErrNoTerminal) {
		err = command.UsageErrorf("%w; use --password-file or %s", err, command.PasswordVariable)
	}
	return e, err
}

// localURL asks the broker on this machine for its port. The usual port is the
// guess for a user who may not ask, and where no runnel is named or running.
func localURL(c command.Call) (string, error) {
	found, err := local.Locate(c)
	if err != nil {
		return "", err
	}
	var status api.Status
	err = found.Session(c).Get(api.RouteStatus.Path(), &status)
	if _, ok := errors.AsType[*api.UnreachableError](err); ok && (!local.NamesBroker(c) || errors.Is(err, fs.ErrPermission)) {
		return defaultURL, nil
	}
	for _, listener := range status.Listeners {
		if listener.Protocol == "amqp" {
			return "amqp://" + local.ListenerAddress(listener, "localhost"), nil
		}
	}
	return "", cmp.Or(local.ExplainSocket(c, err), command.UsageErrorf("the broker on this machine takes only TLS; give --url amqps://USER@HOST"))
}

func dial(ctx context.Context, e client.Endpoint) (*client.Conn, error) {
	conn, err := e.Dial(ctx)
	if errors.Is(err, syscall.ECONNREFUSED) {
		err = fmt.Errorf("%w; is the broker running? --url names another", err)
	}
	if fault, ok := errors.AsType[*amqp091.Error](err); ok && fault.Server && fault.Code == amqp091.AccessRefused && e.CertFile == "" && !strings.Contains(e.URL, "@") {
		err = fmt.Errorf("%w; name another user with --url amqp://USER@HOST", err)
	}
	if err != nil {
		return nil, cmp.Or(context.Cause(ctx), command.WithStatus(command.ExitUnreachable, err))
	}
	return conn, nil
}

// amqpStatus gives an error of a connection that was open its exit status.
func amqpStatus(err error) error {
	fault, isFault := errors.AsType[*amqp091.Error](err)
	if isFault && fault.Code == amqp091.NotFound || errors.Is(err, client.ErrUnroutable) || errors.Is(err, client.ErrStreamDeleted) {
		return command.WithStatus(command.ExitNotFound, err)
	}
	return err
}
