package rest

import (
	"fmt"
	"net/http"
	"os"
	"runtime"
	"slices"
	"strconv"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/route"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

func getOverview(r *web.Request) error {
	sum := view.Summarize(r)
	viewpoint := ""
	if !r.SeesEverything() {
		viewpoint = r.User.Name
	}
	overview := api.Overview{
		ProductName: "runnel", ProductVersion: r.Node.Version, ManagementVersion: convert.RabbitVersion, RabbitMQVersion: convert.RabbitVersion,
		ClusterName: r.Node.Name, Node: r.Node.Name, RatesMode: "basic", Listeners: append([]api.Listener{}, r.Node.Listeners...),
		MessageStats: view.MessageStats(r, "", viewpoint, &sum.Traffic),
		QueueTotals:  sum.Totals.MessageCounts, ObjectTotals: sum.Totals.ObjectTotals,
	}
	for _, name := range slices.Sorted(slices.Values(route.Types())) {
		overview.ExchangeTypes = append(overview.ExchangeTypes, api.ExchangeType{Name: name, Enabled: true})
	}
	return r.ReplyOne(overview)
}

func clusterName(r *web.Request) error {
	return r.Reply(map[string]string{"name": r.Node.Name})
}

func describeNode(r *web.Request) api.Node {
	disk := r.Broker.Disk()
	return api.Node{
		Name: r.Node.Name, Type: "disc", Running: true, OSPid: strconv.Itoa(os.Getpid()), UptimeMillis: time.Since(r.Node.Started).Milliseconds(),
		Processors: runtime.NumCPU(), MemUsed: view.ResidentBytes(), Partitions: []string{},
		DiskFree: disk.FreeBytes, DiskFreeLimit: disk.ReserveBytes, DiskFreeAlarm: r.Broker.LowOnDisk(),
	}
}

func listNodes(r *web.Request) error { return r.Reply([]api.Node{describeNode(r)}) }

func getNode(r *web.Request) error {
	if r.PathValue("node") != r.Node.Name {
		return web.NotFound("no node %.255q; this is %q", r.PathValue("node"), r.Node.Name)
	}
	return r.ReplyOne(describeNode(r))
}

func getStatus(r *web.Request) error { return r.ReplyOne(view.Status(r)) }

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

func healthCheck(r *web.Request) error {
	if check := r.PathValue("check"); check != "alarms" && check != "local-alarms" {
		return web.NotFound("no check %.40q; there are alarms and local-alarms", check)
	}
	return replyHealth(r)
}

func aliveness(r *web.Request) error {
	if _, err := r.VHost(); err != nil {
		return err
	}
	return replyHealth(r)
}

// replyHealth gives what /healthz does, in the shape of RabbitMQ's checks.
func replyHealth(r *web.Request) error {
	if r.Health != nil {
		return r.ReplyWith(http.StatusServiceUnavailable, map[string]string{"status": "failed", "reason": r.Health.Error()})
	}
	return r.Reply(map[string]string{"status": "ok"})
}
