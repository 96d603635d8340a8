package memfs

// move is a change to folders. A creation comes from nowhere, and a removal
// goes there.
type move struct {
	node     *node
	from, to place
	// synced marks a move that will survive, but waits behind an earlier one
	// in another folder that may not.
	synced bool
}

func (m *FS) move(n *node, from, to place) {
	if from.folder != nil {
		delete(from.folder.names, from.name)
	}
	if to.folder != nil {
		to.folder.names[to.name] = n
	}
	m.moves = append(m.moves, move{node: n, from: from, to: to})
}

// syncMoves makes every move into or out of a folder durable.
func (m *FS) syncMoves(folder *node) {
	waiting := m.moves[:0]
	heldUp := map[*node]bool{}
	for _, next := range m.moves {
		from, to := next.from.folder, next.to.folder
		next.synced = next.synced || from == folder || to == folder
		if !next.synced || heldUp[from] || heldUp[to] {
			heldUp[from], heldUp[to] = from != nil, to != nil
			waiting = append(waiting, next)
			continue
		}
		if from != nil {
			delete(from.diskNames, next.from.name)
		}
		if to != nil {
			to.diskNames[next.to.name] = next.node
		}
	}
	clear(m.moves[len(waiting):])
	m.moves = waiting
}
