package node

import (
	"errors"
	"fmt"

	"runnel/internal/broker"
	"runnel/internal/forward"
	"runnel/internal/server"
)

// leading is the part of a node that runs only while it is the leader.
type leading struct {
	broker   *broker.Broker
	server   *server.Server
	uplinks  *forward.Set
	requests *requests
}

// current returns the broker and its server, or nils while the node does not lead.
func (n *node) current() (*broker.Broker, *server.Server) {
	if l := n.leading.Load(); l != nil {
		return l.broker, l.server
	}
	return nil, nil
}

// startLeading opens the data folder and begins to serve it.
func (n *node) startLeading() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	cfg := n.config
	b, err := broker.Open(broker.Options{Config: cfg, Logger: n.logger, MaxOpenBookmarks: n.shares.bookmarks, Locked: true})
	if err != nil {
		return explainOpen(cfg.DataDir, err)
	}
	if err := loadDefinitions(cfg.DefinitionsFile, b, n.logger); err != nil {
		return errors.Join(err, b.Close())
	}
	l := &leading{broker: b, requests: newRequests()}
	l.server = server.New(b, server.Options{Config: cfg, Logger: n.logger, Version: n.options.Version})
	l.uplinks = forward.NewSet(b, n.logger)
	l.uplinks.Apply(cfg.Forward)
	n.leading.Store(l)
	return nil
}

// stopLeading disconnects the clients and closes the broker, if the node leads.
// The listeners stay open and the folder locked.
func (n *node) stopLeading() error {
	n.mu.Lock()
	defer n.mu.Unlock()
	l := n.leading.Swap(nil)
	if l == nil {
		return nil
	}
	l.server.Shutdown()
	l.requests.stop()
	l.uplinks.Close()
	if err := l.broker.Close(); err != nil {
		return fmt.Errorf("cannot close the data folder %q cleanly: %w", n.config.DataDir, err)
	}
	return nil
}
