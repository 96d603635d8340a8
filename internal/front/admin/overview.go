package admin

import (
	"os"
	"runtime"
	"strconv"
	"time"

	"runnel/internal/api"
)

// rabbitVersion is the RabbitMQ whose API and definitions these follow. Tools refuse to work without one.
const rabbitVersion = "4.0.0"

func (h *Handler) overview(r *request) error {
	sum := r.summarize()
	viewpoint := ""
	if !r.seesEverything() {
		viewpoint = r.user.Name
	}
	overview := api.Overview{
		ProductName: "runnel", ProductVersion: h.Version, ManagementVersion: rabbitVersion, RabbitMQVersion: rabbitVersion,
		ClusterName: h.node, Node: h.node, RatesMode: "basic", Listeners: append([]api.Listener{}, h.Listeners...),
		MessageStats: h.messageStats("", viewpoint, &sum.traffic, time.Now()),
		QueueTotals:  sum.totals.MessageCounts, ObjectTotals: sum.totals.ObjectTotals,
	}
	for _, name := range [...]string{"direct", "fanout", "headers", "topic"} {
		overview.ExchangeTypes = append(overview.ExchangeTypes, api.ExchangeType{Name: name, Enabled: true})
	}
	return r.replyOne(overview)
}

func (h *Handler) clusterName(r *request) error {
	return r.reply(map[string]string{"name": h.node})
}

func (h *Handler) describeNode(r *request) api.Node {
	disk := r.Broker.Disk()
	return api.Node{
		Name: h.node, Type: "disc", Running: true, OSPid: strconv.Itoa(os.Getpid()), UptimeMillis: time.Since(h.started).Milliseconds(),
		Processors: runtime.NumCPU(), MemUsed: residentBytes(), Partitions: []string{},
		DiskFree: disk.FreeBytes, DiskFreeLimit: disk.ReserveBytes, DiskFreeAlarm: r.Broker.LowOnDisk(),
	}
}

func (h *Handler) listNodes(r *request) error { return r.reply([]api.Node{h.describeNode(r)}) }

func (h *Handler) getNode(r *request) error {
	if r.PathValue("node") != h.node {
		return notFound("no node %.255q; this is %q", r.PathValue("node"), h.node)
	}
	return r.replyOne(h.describeNode(r))
}
