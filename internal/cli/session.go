package cli

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"strings"
	"time"

	"runnel/internal/api"
)

const (
	defaultVHost = "/"

	readTimeout = 30 * time.Second
	// changeTimeout allows for deleting or importing a great deal on a slow card.
	changeTimeout = 10 * time.Minute
)

var (
	vhostOption     = option{name: "vhost", placeholder: "NAME", summary: `the virtual host (default "/")`}
	onlyVHostOption = option{name: vhostOption.name, placeholder: "NAME", summary: "only this virtual host (default: all)"}
)

// A session is a call that talks to the broker on this machine.
type session struct {
	call
	client *api.Client
}

// withBroker makes a command's run of a function that needs the broker.
func withBroker(run func(session) error) func(call) error {
	return func(c call) error {
		if c.has(vhostOption) && c.value(vhostOption) == "" {
			return usageErrorf(`--vhost is empty; the default virtual host is "/"`)
		}
		client, err := c.connect()
		if err != nil {
			return err
		}
		return run(session{c, client})
	}
}

func (c call) vhost() string { return c.valueOr(vhostOption, defaultVHost) }

// scoped picks the route for one virtual host if --vhost was given, and else the one for all.
func (c call) scoped(all, one api.Route) string {
	if c.has(vhostOption) {
		return one.Path(c.vhost())
	}
	return all.Path()
}

func (s session) get(path string, result any) error {
	return within(readTimeout, func(ctx context.Context) error { return s.client.Get(ctx, path, result) })
}

// send asks for a change. body and result may be nil.
func (s session) send(method, path string, body, result any) error {
	return within(changeTimeout, func(ctx context.Context) error { return s.client.Do(ctx, method, path, body, result) })
}

func within(timeout time.Duration, request func(context.Context) error) error {
	ctx, cancel := context.WithTimeout(context.Background(), timeout)
	defer cancel()
	err := request(ctx)
	if errors.Is(err, context.DeadlineExceeded) {
		return withStatus(exitUnreachable, fmt.Errorf("the broker did not answer within %v", timeout))
	}
	return err
}

// isRefusal reports whether the broker answered with this HTTP status.
func isRefusal(err error, status int) bool {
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
		err = errors.Join(err, errors.New("  "+printable(problem)))
	}
	if refusal.Status == http.StatusNotFound {
		return withStatus(exitNotFound, err)
	}
	return err
}
