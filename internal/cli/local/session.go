package local

import (
	"context"
	"errors"
	"fmt"
	"net"
	"net/http"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
)

const (
	readTimeout = 30 * time.Second
	// ChangeTimeout allows for deleting or importing a great deal on a slow card.
	ChangeTimeout = 10 * time.Minute
)

var (
	VHostOption     = command.Option{Name: "vhost", Placeholder: "NAME", Summary: `the virtual host (default "/")`}
	OnlyVHostOption = command.Option{Name: VHostOption.Name, Placeholder: "NAME", Summary: "only this virtual host (default: all)"}
)

// A Session is a call that talks to the broker on this machine.
type Session struct {
	command.Call
	Client *api.Client
}

// WithBroker makes a command's Run of a function that needs the broker.
func WithBroker(run func(Session) error) func(command.Call) error {
	return func(c command.Call) error {
		if c.Has(VHostOption) && c.Value(VHostOption) == "" {
			return command.UsageErrorf(`--vhost is empty; the default virtual host is "/"`)
		}
		found, err := Locate(c)
		if err != nil {
			return err
		}
		return ExplainSocket(c, run(found.Session(c)))
	}
}

func VHost(c command.Call) string { return c.ValueOr(VHostOption, command.DefaultVHost) }

// Scoped picks the route for one virtual host if --vhost was given, and else the one for all.
func Scoped(c command.Call, all, one api.Route) string {
	if c.Has(VHostOption) {
		return one.Path(VHost(c))
	}
	return all.Path()
}

func (s Session) Get(path string, result any) error {
	return Within(readTimeout, func(ctx context.Context) error { return s.Client.Get(ctx, path, result) })
}

// Send asks for a change. body and result may be nil.
func (s Session) Send(method, path string, body, result any) error {
	return Within(ChangeTimeout, func(ctx context.Context) error { return s.Client.Do(ctx, method, path, body, result) })
}

func Within(timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := request(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return command.WithStatus(command.ExitUnreachable, fmt.Errorf("the broker did not answer within %v", timeout))
	}
	return err
}

// IsRefusal reports whether the broker answered with this HTTP status.
func IsRefusal(err error, status int) bool {
	refusal, ok := errors.AsType[*api.Error](err)
	return ok && refusal.Status == status
}

func explainRefusal(err error, refusal *api.Error) error {
	if len(refusal.Problems) > 0 {
		// The reason ends with the first few of them.
		heading, _, _ := strings.Cut(err.Error(), refusal.Problems[0])
		err = errors.New(strings.TrimSpace(heading))
	}
	for _, problem := range refusal.Problems {
		err = errors.Join(err, errors.New("  "+command.Printable(problem)))
	}
	if refusal.Status == http.StatusNotFound {
		return command.WithStatus(command.ExitNotFound, err)
	}
	return err
}

// ListenerAddress puts host in the place of an address that means every interface.
func ListenerAddress(listener api.Listener, host string) string {
	if ip := net.ParseIP(listener.IPAddress); ip != nil && !ip.IsUnspecified() {
		host = listener.IPAddress
	}
	return net.JoinHostPort(host, strconv.Itoa(listener.Port))
}
