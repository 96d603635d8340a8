package rest

import (
	"slices"

	"runnel/internal/api"
	"runnel/internal/broker/schema"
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
		ClusterName: nameOfCluster(r), Node: r.Node.Name, RatesMode: "basic", Listeners: append([]api.Listener{}, r.Node.Listeners...),
		MessageStats: view.MessageStats(r, "", viewpoint, &sum.Traffic),
		QueueTotals:  sum.Totals.MessageCounts, ObjectTotals: sum.Totals.ObjectTotals,
	}
	for _, name := range slices.Sorted(slices.Values(schema.ExchangeTypes())) {
		overview.ExchangeTypes = append(overview.ExchangeTypes, api.ExchangeType{Name: name, Enabled: true})
	}
	return r.ReplyOne(overview)
}

func getStatus(r *web.Request) error { return r.ReplyOne(view.Status(r)) }

func listNodes(r *web.Request) error {
	return r.Reply([]api.Node{view.Node(r)})
}

func checkNodeName(r *web.Request) error {
	if name := r.PathValue("node"); name != "" && name != r.Node.Name {
		return web.NotFound("no node %.255q; this is %q", name, r.Node.Name)
	}
	return nil
}

func getNode(r *web.Request) error {
	if err := checkNodeName(r); err != nil {
		return err
	}
	return r.ReplyOne(view.Node(r))
}

func getNodeMemory(r *web.Request) error {
	if err := checkNodeName(r); err != nil {
		return err
	}
	return r.Reply(view.NodeMemory())
}
