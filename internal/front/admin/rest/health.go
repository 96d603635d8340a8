package rest

import (
	"cmp"
	"errors"
	"fmt"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"time"

	"runnel/internal/api"
	"runnel/internal/front/admin/web"
)

// stuckAfter is how long work may make no progress before a liveness probe fails.
const stuckAfter = time.Minute

// A check returns why it fails, and may add to the answer. An *api.Error says that the request was bad.
type check func(*web.Request, *api.Check) error

func healthRoutes() []web.Route {
	const needs = web.Viewer | web.OnFollower
	routes := []web.Route{
		web.On("GET", api.RouteHealthz, web.Public|web.OnFollower, healthz),
		web.On("GET", api.RouteAliveness, web.Viewer, check(checkVHost).serve),
		web.On("GET", api.RouteOldNodeCheck, needs, check(checkAlive).serve),
		web.On("GET", api.RouteOldNodeCheck+"/{node}", needs, check(checkAlive).serve),
	}
	for _, each := range []struct {
		path api.Route
		check
	}{
		{"alarms", checkAlarms},
		{"local-alarms", checkAlarms},
		{"virtual-hosts", checkAlive},
		{"is-in-service", checkInService},
		{"below-node-connection-limit", checkRoom},
		{"ready-to-serve-clients", checkReady},
		{"metadata-store/initialized", checkInService},
		{"metadata-store/initialized/with-data", checkInService},
		{"node-is-quorum-critical", checkSpare},
		{"node-is-mirror-sync-critical", checkSpare},
		{"port-listener/{port}", checkPort},
		{"protocol-listener/{protocols}", checkProtocols},
		{"certificate-expiration/{within}/{unit}", checkCertificate},
	} {
		routes = append(routes, web.On("GET", api.RouteHealthChecks+each.path, needs, each.serve))
	}
	return routes
}

func healthz(r *web.Request) error {
	r.Writer.Header().Set("Content-Type", "text/plain; charset=utf-8")
	if r.Health != nil {
		r.Writer.WriteHeader(http.StatusServiceUnavailable)
		fmt.Fprintln(r.Writer, r.Health)
	} else {
		fmt.Fprintln(r.Writer, "ok")
	}
	return nil
}

func (c check) serve(r *web.Request) error {
	answer := api.Check{Status: "ok"}
	err := c(r, &answer)
	if err == nil {
		return r.Reply(answer)
	}
	if _, refused := errors.AsType[*api.Error](err); refused {
		return err
	}
	answer.Status, answer.Reason = "failed", err.Error()
	return r.ReplyWith(http.StatusServiceUnavailable, answer)
}

func checkVHost(r *web.Request, _ *api.Check) error {
	_, err := r.VHost()
	return cmp.Or(err, r.Health)
}

func checkAlarms(r *web.Request, answer *api.Check) error {
	if r.Health != nil {
		answer.Alarms = []api.ResourceAlarm{{Node: r.Node.Name, Resource: "replication"}}
		if r.Broker != nil && (r.Replication == nil || r.Broker.LowOnDisk()) {
			answer.Alarms[0].Resource = "disk"
		}
	}
	return r.Health
}

// checkAlive is what charts restart a broker for. So it passes a full disk and a follower
// that is behind, which a restart would not cure.
func checkAlive(r *web.Request, _ *api.Check) error {
	if err := checkNodeName(r); err != nil || r.Broker == nil {
		return err
	}
	return r.Broker.Alive(stuckAfter)
}

// checkInService passes a leader with an alarm, since it still serves consumers.
func checkInService(r *web.Request, _ *api.Check) error {
	if r.Broker != nil {
		return nil
	}
	return r.Health
}

func checkRoom(r *web.Request, _ *api.Check) error {
	if limit := r.Node.Config.Limits.MaxConnections; r.Servers.Totals().Connections >= limit {
		return fmt.Errorf("the broker has %d connections, which is its limit (limits.max_connections)", limit)
	}
	return nil
}

func checkReady(r *web.Request, answer *api.Check) error {
	return cmp.Or(checkInService(r, answer), checkRoom(r, answer))
}

// checkSpare fails if the other nodes could not confirm messages without this one.
func checkSpare(r *web.Request, _ *api.Check) error {
	cluster := r.Replication
	if cluster == nil {
		return nil // as RabbitMQ answers for a single node
	}
	needed := r.Node.Config.Replication.MinCopies
	if cluster.Role != api.RoleLeader {
		if cluster.InSync && needed > 1 {
			return fmt.Errorf("min_copies is %d, and only the leader, %s, knows how many others are in sync", needed, cluster.Leader)
		}
		return nil
	}
	others := 0
	for _, follower := range cluster.Followers {
		if follower.InSync {
			others++
		}
	}
	if others < max(needed, 1) {
		return fmt.Errorf("%d other nodes are in sync, and %d are needed to go on without this one", others, max(needed, 1))
	}
	return nil
}

func checkPort(r *web.Request, answer *api.Check) error {
	port, err := strconv.ParseUint(r.PathValue("port"), 10, 16)
	if err != nil {
		return web.BadRequest("the port is %.40q; it must be a number up to 65535", r.PathValue("port"))
	}
	var open []int
	for _, listener := range r.Node.Listeners {
		if listener.Port == int(port) {
			answer.Port = listener.Port
			return nil
		}
		open = append(open, listener.Port)
	}
	answer.Ports = open
	return fmt.Errorf("the broker does not listen on port %d", port)
}

// listenerProtocol returns the name in [api.Listener] for one of RabbitMQ's many spellings.
func listenerProtocol(name string) string {
	switch strings.NewReplacer(".", "", "-", "", "_", "").Replace(strings.ToLower(name)) {
	case "amqp091":
		return "amqp"
	case "amqps":
		return "amqp/ssl"
	case "mqtt31", "mqtt311", "mqtt5", "mqtt50":
		return "mqtt"
	case "mqtts", "mqtt+tls", "mqtt+ssl":
		return "mqtt/ssl"
	case "webmqtt", "http/webmqtt":
		return "ws"
	case "https/webmqtt":
		return "wss"
	}
	return strings.ToLower(name)
}

func checkProtocols(r *web.Request, answer *api.Check) error {
	for _, listener := range r.Node.Listeners {
		if !slices.Contains(answer.Protocols, listener.Protocol) {
			answer.Protocols = append(answer.Protocols, listener.Protocol)
		}
	}
	for name := range strings.SplitSeq(r.PathValue("protocols"), ",") {
		if !slices.Contains(answer.Protocols, listenerProtocol(name)) {
			return fmt.Errorf("the broker has no listener for %.40q", name)
		}
	}
	return nil
}

func checkCertificate(r *web.Request, _ *api.Check) error {
	count, err := strconv.ParseUint(r.PathValue("within"), 10, 16)
	if err != nil {
		return web.BadRequest("the time is %.40q; it must be a number up to 65535", r.PathValue("within"))
	}
	n, until := int(count), time.Now()
	switch unit := strings.ToLower(r.PathValue("unit")); unit {
	case "days":
		until = until.AddDate(0, 0, n)
	case "weeks":
		until = until.AddDate(0, 0, 7*n)
	case "months":
		until = until.AddDate(0, n, 0)
	case "years":
		until = until.AddDate(n, 0, 0)
	default:
		return web.BadRequest("the unit is %.40q; it must be days, weeks, months or years", unit)
	}
	if r.Node.CertificateExpiry == nil {
		return nil
	}
	if end := r.Node.CertificateExpiry(); end.Before(until) {
		return fmt.Errorf("the certificate in tls.cert_file ends at %s", end.UTC().Format(time.RFC3339))
	}
	return nil
}
