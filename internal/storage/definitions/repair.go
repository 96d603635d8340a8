package definitions

import (
	"cmp"

	"runnel/internal/storage/vfs"
)

// Repair makes both files hold the whole map, durably, and creates them and
// their folder if need be. Damaged copies are kept in the folder "damaged". If
// the files already agree it only syncs them. After an error the store still
// works, and the next change tries again.
func (s *Store) Repair() error {
	err := s.ensureDir()
	for i := range s.copies {
		m := &s.copies[i]
		if m.behind || m.torn || m.sequence < s.sequence {
			err = cmp.Or(err, s.rewrite(m))
		} else if syncErr := m.journal.Sync(); syncErr != nil {
			m.torn = true // a second sync would prove nothing
			err = cmp.Or(err, syncErr)
		} else if vfs.CopiesOnWrite(s.fsys, m.path) {
			_ = s.rewrite(m) // so that a delete works on a full disk; the next start tries again
		}
	}
	return wrap(err)
}

// Durable reports whether some copy holds the map and could be synced, which
// needs no free space.
func (s *Store) Durable() bool {
	for i := range s.copies {
		if m := &s.copies[i]; !m.behind && !m.torn && m.journal.Sync() == nil {
			return true
		}
	}
	return false
}

// catchUp is the part of Repair that a change cannot do without.
func (s *Store) catchUp() error {
	err := s.ensureDir()
	for i := range s.copies {
		if m := &s.copies[i]; m.behind {
			err = cmp.Or(err, s.rewrite(m))
		}
	}
	return err
}

func (s *Store) ensureDir() error {
	if s.dirDurable {
		return nil
	}
	err := vfs.EnsureDir(s.fsys, s.dir)
	s.dirDurable = err == nil
	return err
}

func (s *Store) rewrite(m *fileCopy) error {
	if m.keepAside {
		vfs.KeepWholeAside(s.fsys, m.path)
	}
	if err := m.journal.Rewrite(s.snapshot()); err != nil {
		return err
	}
	m.sequence, m.behind, m.torn, m.keepAside = s.sequence, false, false, false
	return nil
}
