package cluster

import (
	"slices"
	"strings"
	"testing"

	"runnel/internal/api"
	"runnel/test/support/etcdtest"
)

// cluster is nodes that elect their leader through etcd.
type cluster struct {
	t       testing.TB
	etcd    *etcdtest.Cluster
	nodes   []*node
	network *etcdtest.Network // nil if everybody dials directly
}

// newCluster starts etcd, and prepares a node for each name.
func newCluster(t testing.TB, options etcdtest.Options, names ...string) *cluster {
	t.Helper()
	c := &cluster{t: t, etcd: etcdtest.Start(t, options), network: options.Network}
	settings := c.etcd.Settings
	endpoints := slices.Clone(settings.Endpoints)
	for _, name := range names {
		n := newNode(t, name)
		n.network = c.network
		if c.network != nil {
			n.set("replication.advertise", c.network.Expose(name, n.replicationAddr))
			for i, member := range c.etcd.Members {
				endpoints[i] = member.NetworkURL
			}
		}
		n.set("replication.etcd", strings.Join(endpoints, ",")).set("replication.etcd_ca_file", settings.CAFile)
		n.set("replication.etcd_cert_file", settings.CertFile).set("replication.etcd_key_file", settings.KeyFile)
		c.nodes = append(c.nodes, n)
	}
	return c
}

// heal undoes every fault, and does not wait.
func (c *cluster) heal() {
	c.t.Helper()
	if c.network != nil {
		c.network.Mend()
	}
	for _, member := range c.etcd.Members {
		member.Thaw()
		member.Start()
	}
	for _, n := range c.nodes {
		n.thaw()
		n.launch()
	}
}

// settle heals the cluster, and returns its leader once all other nodes are in sync with it.
func (c *cluster) settle() (leader *node) {
	c.t.Helper()
	c.heal()
	eventually(c.t, "a leader with every follower in sync", func() bool {
		leader = c.leader()
		if leader == nil {
			return false
		}
		epoch := leader.replication().Epoch
		return !slices.ContainsFunc(c.others(leader), func(n *node) bool {
			own := n.replication()
			return own.Role != api.RoleFollower || !own.InSync || own.Epoch != epoch || !leader.countsOn(n)
		})
	})
	return leader
}

// leader returns the node that claims to lead in the highest epoch, or nil.
func (c *cluster) leader() (leader *node) {
	c.t.Helper()
	var epoch uint64
	for _, n := range c.nodes {
		own := n.replication()
		if own.Role != api.RoleLeader {
			continue
		}
		if own.Epoch == epoch {
			c.t.Fatalf("%s and %s both lead epoch %d", leader.name, n.name, epoch)
		}
		if own.Epoch > epoch {
			leader, epoch = n, own.Epoch
		}
	}
	return leader
}

// awaitSuccessor returns the next leader that is not old.
func (c *cluster) awaitSuccessor(old *node) (leader *node) {
	c.t.Helper()
	eventually(c.t, "a successor to "+old.name, func() bool {
		leader = c.leader()
		return leader != nil && leader != old
	})
	return leader
}

func (c *cluster) others(than *node) []*node {
	return slices.DeleteFunc(slices.Clone(c.nodes), func(n *node) bool { return n == than })
}

func (c *cluster) cutFromEtcd(n *node) {
	for _, member := range c.etcd.Members {
		c.network.Cut(n.name, member.Name)
	}
}

func (c *cluster) cutFromOthers(n *node) {
	for _, other := range c.others(n) {
		c.network.Cut(n.name, other.name)
	}
}
