package seglog

// HandOver calls take with the file of each segment that is complete and was not taken before. take may
// remove it. It is for a mirror that one feed fills from nothing, and that nobody reads or compresses meanwhile.
func (m *Mirror) HandOver(take func(path string) error) error {
	l := m.log
	from := len(l.segments) - 1 // a feed may yet check the last
	for from > 0 && (len(m.handedOver) == 0 || l.segments[from-1].base > m.handedOver[len(m.handedOver)-1].base) {
		from--
	}
	for ; from >= 0 && from < len(l.segments)-1; from++ {
		seg := l.segments[from]
		l.store.files.evict(seg, false)
		seg.triedBytes = seg.size // so Compress passes it over
		m.handedOver = append(m.handedOver, seg)
		if err := take(seg.path()); err != nil {
			return err
		}
	}
	return nil
}

// Withdrawn returns the files that were handed over, and whose segments the original has dropped since.
// To the log, such a file is as good as gone if it is empty.
func (m *Mirror) Withdrawn() (paths []string) {
	m.log.mu.Lock()
	defer m.log.mu.Unlock()
	for _, seg := range m.handedOver {
		if !m.log.holds(seg) {
			paths = append(paths, seg.path())
		}
	}
	return paths
}
