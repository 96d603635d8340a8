package node

import "runnel/internal/forward"

// applyUplinks makes a leader run the uplinks of n.config. The caller holds mu.
func (n *node) applyUplinks() {
	if l := n.leading.Load(); l != nil {
		l.broker.SetUplinks(n.config.Forward)
		l.uplinks.Apply(n.config.Forward)
	}
}

// uplinkStatuses returns none while the node does not lead.
func (n *node) uplinkStatuses() []forward.Status {
	if l := n.leading.Load(); l != nil {
		return l.uplinks.Statuses()
	}
	return nil
}
