package rest

import (
	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/broker/schema"
	"runnel/internal/front/admin/convert"
	"runnel/internal/front/admin/view"
	"runnel/internal/front/admin/web"
)

// describeVHosts describes the virtual host in the path, or all that the caller may see.
func describeVHosts(r *web.Request) ([]api.VHost, error) {
	vhosts, err := r.VHosts()
	if err != nil {
		return nil, err
	}
	described := make([]api.VHost, len(vhosts))
	counts := make(map[string]*api.MessageCounts)
	for i, v := range vhosts {
		described[i] = api.VHost{Name: v.Name(), VHostSettings: convert.VHostSettings(v)}
		described[i].ClusterState = map[string]string{r.Node.Name: "running"}
		counts[v.Name()] = &described[i].MessageCounts
	}
	for _, q := range r.Broker.Queues() {
		if sum := counts[q.VHost]; sum != nil {
			view.CountMessages(sum, &q)
		}
	}
	return described, nil
}

var (
	listVHosts = list(describeVHosts, func(v *api.VHost) string { return v.Name }, asIs)
	getVHost   = one(first(describeVHosts), asIs)
)

func (u *userChanges) putVHost(r *web.Request) error {
	name := r.PathValue("vhost")
	var settings api.VHostSettings
	if v, exists := r.Broker.VHost(name); exists {
		settings = convert.VHostSettings(v) // what is left out stays
	}
	if err := r.Decode(&settings); err != nil {
		return err
	}
	info := schema.VHost{Name: name, Description: settings.Description, Tags: settings.Tags, DefaultQueueType: convert.DefaultQueueType(settings.DefaultQueueType)}
	u.mu.Lock()
	defer u.mu.Unlock()
	if v, exists := r.Broker.VHost(name); exists {
		info.Limits = v.Info().Limits
	}
	created, err := r.Broker.PutVHost(info)
	if created && !r.OnSocket {
		_, err = r.Broker.PutPermission(access.Permission{User: r.User.Name, VHost: name, Configure: ".*", Write: ".*", Read: ".*"})
	}
	return r.ReplyPut(created, err)
}

func deleteVHost(r *web.Request) error {
	return r.ReplyDone(r.Broker.DeleteVHost(r.PathValue("vhost")))
}
