package node

// applyUplinks makes a leader run the uplinks of n.config. The caller holds mu.
func (n *node) applyUplinks() {
	if l := n.leading.Load(); l != nil {
		l.broker.SetUplinks(n.config.Forward)
		l.uplinks.Apply(n.config.Forward)
	}
}
