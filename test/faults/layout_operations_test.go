package faults

// redefine makes an operation that changes the layout. If next returns nil, it does nothing.
func redefine(name string, next func(layout) layout, request func(*node) error) operation {
	return operation{name, func(w *workload) error {
		m := w.model.classic
		wanted := next(m.layouts[0])
		if wanted == nil {
			return nil
		}
		w.note(func() { m.layouts = m.layouts[0].stepsTo(wanted) })
		if err := w.insist(func() error { return request(w.node) }); err != nil {
			return err
		}
		w.note(func() {
			// Nobody is told if the disk makes an auto-delete fail, so the next broker decides.
			if w.failedInStep {
				w.crash(kill)
			} else {
				m.layouts = m.layouts[len(m.layouts)-1:]
			}
		})
		return w.adoptLayout()
	}}
}

func (w *workload) adoptLayout() error {
	found, err := w.node.layout()
	w.note(func() {
		if err == nil {
			err = found.checkAmong(w.model.classic.layouts)
			w.model.classic.adopt(found)
		}
	})
	return err
}

// resumeClassic follows a start. It reads the messages from a copy, so that they stay undelivered.
func (w *workload) resumeClassic() error {
	err := w.adoptLayout()
	w.note(func() {
		if err == nil {
			w.examine(kill, "after the start")
		}
		w.model.classic.stoppedCleanly = false
	})
	return err
}

func adding(name string) func(layout) layout {
	return func(l layout) layout { return l.with(name) }
}

func removing(name string) func(layout) layout {
	return func(l layout) layout {
		if !l[name] {
			return nil
		}
		return l.without(name)
	}
}

func declareQueue(spec queueSpec) operation {
	return redefine("declare "+spec.name, adding(spec.name), func(n *node) error { return n.declare(spec) })
}

// deleteQueue lets an auto-delete queue go by the loss of its consumer.
func deleteQueue(spec queueSpec) operation {
	return redefine("delete "+spec.name, removing(spec.name), func(n *node) error {
		for _, t := range n.takersOf(spec.name) {
			defer t.drop()
		}
		if !spec.autoDelete {
			return n.delete(spec.name)
		}
		t, err := n.take(spec.name, byConsume, 0)
		if err == nil {
			t.drop()
		}
		return err
	})
}

func declareExchange(spec exchangeSpec) operation {
	return redefine("declare "+spec.name, adding(spec.name), func(n *node) error { return n.declareExchange(spec) })
}

func deleteExchange(spec exchangeSpec) operation {
	return redefine("delete "+spec.name, removing(spec.name), func(n *node) error { return n.deleteExchange(spec.name) })
}

func bind(l link) operation {
	return redefine("bind "+l.key(), func(now layout) layout {
		if !now[l.destination] || !now[l.source] && l.source != "amq.direct" {
			return nil
		}
		return now.with(l.key())
	}, func(n *node) error { return n.bind(l) })
}

func unbind(l link) operation {
	return redefine("unbind "+l.key(), removing(l.key()), func(n *node) error { return n.unbind(l) })
}
