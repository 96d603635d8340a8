package admin

import (
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/access"
)

func vhostSettings(v *broker.VHost) api.VHostSettings {
	info := v.Info()
	return api.VHostSettings{Description: info.Description, Tags: info.Tags, DefaultQueueType: "classic"}
}

// describeVHosts describes the virtual host in the path, or all that the caller may see.
func (r *request) describeVHosts() ([]api.VHost, error) {
	vhosts, err := r.vhosts()
	if err != nil {
		return nil, err
	}
	described := make([]api.VHost, len(vhosts))
	counts := make(map[string]*api.MessageCounts)
	for i, v := range vhosts {
		described[i] = api.VHost{Name: v.Name(), VHostSettings: vhostSettings(v)}
		counts[v.Name()] = &described[i].MessageCounts
	}
	for _, q := range r.Broker.Queues() {
		if sum := counts[q.VHost]; sum != nil {
			countMessages(sum, &q)
		}
	}
	return described, nil
}

func (h *Handler) listVHosts(r *request) error {
	vhosts, err := r.describeVHosts()
	if err != nil {
		return err
	}
	return replyList(r, vhosts, func(v *api.VHost) string { return v.Name }, func(v *api.VHost) *api.VHost { return v })
}

func (h *Handler) getVHost(r *request) error {
	vhosts, err := r.describeVHosts()
	if err != nil {
		return err
	}
	return r.replyOne(vhosts[0])
}

func (h *Handler) putVHost(r *request) error {
	name := r.PathValue("vhost")
	var settings api.VHostSettings
	if v, exists := r.Broker.VHost(name); exists {
		settings = vhostSettings(v) // what is left out stays
	}
	if err := r.decode(&settings); err != nil {
		return err
	}
	if !isClassic(settings.DefaultQueueType) {
		return badRequest("default_queue_type is %.40q; it must be classic, and clients give x-queue-type for another", settings.DefaultQueueType)
	}
	created, err := r.Broker.PutVHost(broker.VHostInfo{Name: name, Description: settings.Description, Tags: settings.Tags})
	if created && !r.onSocket {
		_, err = r.Broker.PutPermission(access.Permission{User: r.user.Name, VHost: name, Configure: ".*", Write: ".*", Read: ".*"})
	}
	return r.replyPut(created, err)
}

func (h *Handler) deleteVHost(r *request) error {
	return r.replyDone(r.Broker.DeleteVHost(r.PathValue("vhost")))
}
