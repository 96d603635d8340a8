package cli

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io/fs"
	"net"
	"os"
	"strconv"
	"strings"
	"syscall"

	amqp091 "github.com/rabbitmq/amqp091-go"

	"runnel/internal/api"
	"runnel/internal/client"
)

const (
	urlVariable      = "RUNNEL_URL"
	passwordVariable = "RUNNEL_PASSWORD"
	defaultURL       = "amqp://localhost:5672"
	guest            = "guest"
)

var (
	urlOption = option{name: "url", placeholder: "URL",
		summary: "amqp[s]://USER@HOST:PORT/VHOST (default: " + urlVariable + ", else this machine, as guest)"}
	passwordFileOption = option{name: "password-file", placeholder: "FILE", summary: `read the password from this file; "-" is standard input`}
	urlVHostOption     = option{name: vhostOption.name, placeholder: "NAME", summary: "the virtual host, in place of the URL's"}
	caFileOption       = option{name: "ca-file", placeholder: "FILE", summary: "trust these authorities, not the system's"}
	certFileOption     = option{name: "cert-file", placeholder: "FILE", summary: "a client certificate; it is the login if the URL has no user"}
	keyFileOption      = option{name: "key-file", placeholder: "FILE", summary: "the certificate's key"}
)

const passwordHelp = `A password comes from --password-file, ` + passwordVariable + `, the URL in
` + urlVariable + `, or a prompt. It is refused in --url, where other users could see it.`

// amqpOptions returns the flags of a command that is an AMQP client.
func amqpOptions(own ...option) []option {
	return append(own, jsonOption, urlOption, urlVHostOption, passwordFileOption, caFileOption, certFileOption, keyFileOption)
}

// endpoint gathers where to connect, and asks for the password if nothing gives it.
func (c call) endpoint(name string) (e client.Endpoint, err error) {
	e = client.Endpoint{
		URL: c.valueOr(urlOption, c.variable(urlVariable)), VHost: c.value(vhostOption), Name: name,
		CAFile: c.value(caFileOption), CertFile: c.value(certFileOption), KeyFile: c.value(keyFileOption),
	}
	origin := urlVariable
	if c.has(urlOption) {
		origin = urlOption.flag()
	} else if e.URL == "" {
		if e.URL, err = c.localURL(); err != nil {
			return e, err
		}
	}
	parsed, err := client.ParseURL(e.URL)
	if err != nil {
		return e, usageErrorf("%s: %w", origin, err)
	}
	if err := e.Check(); err != nil {
		return e, withStatus(exitUsage, err)
	}
	password, hasPassword := parsed.User.Password()
	if hasPassword && c.has(urlOption) && password != guest {
		return e, usageErrorf("--url holds a password, which every user of this machine can see; "+
			"put the URL in %s, or leave the password out and use --password-file, %s or the prompt", urlVariable, passwordVariable)
	}
	if e.Password, err = c.givenPassword(); err != nil || e.Password != "" || hasPassword {
		return e, err
	}
	if user := parsed.User.Username(); user != "" && user != guest && !parsed.Query().Has("auth_mechanism") {
		e.Password, err = askPassword(fmt.Sprintf("Password for %s: ", e))
	}
	if errors.Is(err, errNoTerminal) {
		err = usageErrorf("%w; use --password-file or %s", err, passwordVariable)
	}
	return e, err
}

// givenPassword returns the password in --password-file or the environment, or "".
func (c call) givenPassword() (string, error) {
	switch {
	case c.value(passwordFileOption) == "-":
		return client.PasswordFrom(c.stdin)
	case c.has(passwordFileOption):
		return client.ReadPassword(c.value(passwordFileOption))
	}
	return c.variable(passwordVariable), nil
}

// localURL asks the broker on this machine for its port. The usual port is the
// guess for a user who may not ask, and where no runnel is named or running.
func (c call) localURL() (string, error) {
	local, err := c.connect()
	if err != nil {
		return "", err
	}
	var status api.Status
	err = session{c, local}.get(api.RouteStatus.Path(), &status)
	if _, ok := errors.AsType[*api.UnreachableError](err); ok && (!c.namesBroker() || errors.Is(err, fs.ErrPermission)) {
		return defaultURL, nil
	}
	for _, listener := range status.Listeners {
		if listener.Protocol == "amqp" {
			return "amqp://" + listenerAddress(listener, "localhost"), nil
		}
	}
	return "", cmp.Or(err, usageErrorf("the broker on this machine takes only TLS; give --url amqps://USER@HOST"))
}

// listenerAddress puts host in the place of an address that means every interface.
func listenerAddress(listener api.Listener, host string) string {
	if ip := net.ParseIP(listener.IPAddress); ip != nil && !ip.IsUnspecified() {
		host = listener.IPAddress
	}
	return net.JoinHostPort(host, strconv.Itoa(listener.Port))
}

// untilInterrupted returns a context that Ctrl-C or SIGTERM ends with errInterrupted.
func (c call) untilInterrupted() (context.Context, context.CancelCauseFunc) {
	ctx, cancel := context.WithCancelCause(context.Background())
	signals := make(chan os.Signal, 1)
	c.notify(signals, syscall.SIGINT, syscall.SIGTERM)
	go func() {
		select {
		case <-signals:
			cancel(errInterrupted)
		case <-ctx.Done():
		}
	}()
	return ctx, cancel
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
		return nil, cmp.Or(context.Cause(ctx), withStatus(exitUnreachable, err))
	}
	return conn, nil
}

// amqpStatus gives an error of a connection that was open its exit status.
func amqpStatus(err error) error {
	fault, isFault := errors.AsType[*amqp091.Error](err)
	if isFault && fault.Code == amqp091.NotFound || errors.Is(err, client.ErrUnroutable) || errors.Is(err, client.ErrStreamDeleted) {
		return withStatus(exitNotFound, err)
	}
	return err
}

// checkName refuses what AMQP could not carry.
func checkName(what, name string) error {
	if len(name) > client.MaxNameBytes {
		return usageErrorf("%s is %d bytes long; AMQP allows %d", what, len(name), client.MaxNameBytes)
	}
	return nil
}
