package node

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"net"
	"net/url"
	"os"
	"path/filepath"
	"strconv"

	"runnel/internal/cluster/election"
	"runnel/internal/cluster/etcd"
	"runnel/internal/cluster/replica"
	"runnel/internal/config"
)

// runElections leads or follows as etcd says, until the context ends or the folder fails.
func (n *node) runElections(ctx context.Context, settled func()) error {
	c := n.cluster
	nodeID, err := n.ensureNodeID()
	if err != nil {
		return err
	}
	elector, err := newElector(&n.options.Config, nodeID, advertised(c.settings, c.port.Addr()), n.logger)
	if err != nil {
		return err
	}
	defer elector.Close()
	c.elector.Store(elector)
	settled()
	for mayYield := true; ctx.Err() == nil; {
		state, err := n.inspect()
		if err != nil {
			return err
		}
		won := leadership{promoted: state.Promoted, mayYield: mayYield, slow: settled}
		request := c.untilPromotion(ctx, func(ctx context.Context) { won.term = n.awaitOrFollow(ctx, elector, state) })
		if request != nil && won.term == nil {
			state, err = n.inspect()
			if err == nil {
				won.promoted = true
				won.term, err = elector.Force(ctx, asFolder(state))
			}
		}
		if won.term != nil {
			err = n.startLeading(ctx, won)
		}
		if request != nil {
			request.result <- err
		}
		if won.term != nil && err == nil {
			err = n.keepLeading(ctx, won.term.Done())
		}
		switch {
		case won.term == nil:
		case errors.Is(err, errYielded), errors.Is(err, errTermOver):
			n.logger.Warn("not taking the lead", "reason", err)
			mayYield = mayYield && !errors.Is(err, errYielded)
			won.term.Resign()
		case err != nil:
			won.term.Resign()
			return unlessStopped(err)
		}
	}
	return nil
}

// awaitOrFollow returns a term that this node has won, or nil after another's has ended.
func (n *node) awaitOrFollow(ctx context.Context, elector *election.Elector, state *replica.FolderState) *election.Term {
	term, leader, err := elector.Await(ctx, asFolder(state))
	if err != nil || term != nil {
		return term
	}
	following, stop := context.WithCancel(ctx)
	defer stop()
	go func() {
		<-leader.Gone // at the latest with ctx
		stop()
	}()
	n.cluster.follower.Follow(following, leader.Address, leader.ClusterID)
	return nil
}

func asFolder(s *replica.FolderState) election.Folder {
	return election.Folder{
		ClusterID: s.Cluster, Epoch: s.Epoch, Empty: s.Empty,
		WasLeader: s.Cluster != "" && !s.Following, CatchingUp: s.Following && !s.Whole,
	}
}

// ensureNodeID stores the node's ID before etcd hears of it.
func (n *node) ensureNodeID() (string, error) {
	state, err := n.inspect()
	if err != nil {
		return "", err
	}
	if state.Node != "" {
		return state.Node, nil
	}
	// Only a broker may write to definitions that are perhaps damaged.
	b, err := n.openBroker(nil, false)
	if err != nil {
		return "", err
	}
	identity := replica.Identity{Node: replica.NewID(), Elected: true}
	if err := errors.Join(identity.Store(b), b.Close()); err != nil {
		return "", explainOpen(n.options.Config.DataDir, err)
	}
	return identity.Node, nil
}

func newElector(cfg *config.Config, nodeID, address string, logger *slog.Logger) (*election.Elector, error) {
	r := cfg.Replication
	password, err := r.ReadEtcdPassword()
	if err != nil {
		return nil, err
	}
	return election.New(election.Options{
		Etcd:   etcd.Settings{Endpoints: r.Etcd, User: r.EtcdUser, Password: password, CAFile: r.EtcdCAFile, CertFile: r.EtcdCertFile, KeyFile: r.EtcdKeyFile},
		Prefix: r.EtcdPrefix, NodeID: nodeID, Name: nodeName(r), Advertise: address,
		HistoryFile: filepath.Join(cfg.DataDir, "elections"), Logger: logger,
	})
}

// advertised returns where the other nodes find this one. A port on every
// interface is named by the address that faces etcd, or else by the host's name.
func advertised(settings config.Replication, bound net.Addr) string {
	port, ok := bound.(*net.TCPAddr)
	if settings.Advertise != "" || !ok || !port.IP.IsUnspecified() {
		return cmp.Or(settings.Advertise, bound.String())
	}
	host, _ := os.Hostname() // nothing better is left
	for _, endpoint := range settings.Etcd {
		if ip := addressFacing(endpoint); ip != nil && !ip.IsLoopback() {
			host = ip.String()
			break
		}
	}
	return net.JoinHostPort(host, strconv.Itoa(port.Port))
}

// addressFacing asks the routing table, and sends nothing.
func addressFacing(endpoint string) net.IP {
	parsed, err := url.Parse(endpoint)
	if err != nil {
		return nil
	}
	socket, err := net.Dial("udp", net.JoinHostPort(parsed.Hostname(), "2379")) // any port has the same route
	if err != nil {
		return nil
	}
	defer socket.Close()
	return socket.LocalAddr().(*net.UDPAddr).IP
}
