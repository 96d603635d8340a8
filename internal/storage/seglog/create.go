package seglog

import (
	"cmp"
	"path/filepath"

	"runnel/internal/storage/commitlog"
	"runnel/internal/storage/journal"
	"runnel/internal/storage/vfs"
)

// createLogged gives a log without files its folder, its manifest and a first segment,
// at the cost of one write to the commit log instead of five syncs. It reports false,
// with the log unchanged, if it cannot. The caller holds writeMu.
func (l *Log) createLogged(id identity, reserved int64) bool {
	if !l.blank || !l.store.options.CommitLog.Started() {
		return false
	}
	l.blank, l.createdLogged = false, true
	state := l.state()
	state.next, state.reserved, state.open = id.base, reserved, true
	manifest := journal.Encode([][]byte{encodeManifestEntry(&state, []*segment{{summary: emptySummary(id)}})})
	if l.logged.create(id, manifest, l.inPlace) != nil {
		_ = l.forgetCreation() // the next saveManifest tries again
		return false
	}
	l.manifest, l.reserved = journal.Adopt(l.store.fs, filepath.Join(l.dir, manifestName), manifest), reserved
	l.activateEmpty(id)
	l.noteChange(0)
	return true
}

// create logs the files before it writes them, or a power cut could leave a part of them.
func (f *loggedFiles) create(id identity, manifest []byte, inPlace bool) error {
	f.syncMu.Lock()
	defer f.syncMu.Unlock()
	f.unnamed = true
	f.add(extent{identity: id, from: segmentHeaderBytes, to: segmentHeaderBytes})
	err := f.commits.Append(commitlog.Entry{Kind: commitlog.Created, Path: f.dir, Data: append(id.header(), manifest...), Owner: f})
	if err == nil {
		err = f.commits.MakeFolder(f.dir)
	}
	segmentFile, manifestFile := segmentPath(f.dir, id.base, segmentSuffix), filepath.Join(f.dir, manifestName)
	if err == nil {
		err = f.writeUnsynced(segmentFile, id.appendEndMark(id.header(), segmentHeaderBytes), inPlace)
	}
	if err == nil {
		err = f.writeUnsynced(manifestFile, manifest, true)
	}
	if err != nil {
		// What stays is replaced by the next attempt.
		_, _ = f.fs.Remove(manifestFile), f.fs.Remove(segmentFile)
		f.mu.Lock()
		f.extents = nil
		f.mu.Unlock()
	}
	return err
}

func (f *loggedFiles) writeUnsynced(path string, contents []byte, inPlace bool) error {
	file, err := f.fs.Open(path, vfs.Create)
	if err != nil {
		return err
	}
	if inPlace {
		vfs.OverwriteInPlace(file)
	}
	_, err = file.WriteAt(contents, 0)
	return cmp.Or(err, file.Close())
}

// forgetCreation comes before any other file of such a log is relied on. The caller holds writeMu.
func (l *Log) forgetCreation() error {
	if !l.createdLogged {
		return nil
	}
	if err := l.logged.Checkpoint(); err != nil {
		return err
	}
	l.createdLogged = false
	_ = l.forgetLogged() // a replay also knows a later manifest by its entries
	return nil
}

// forgetLogged takes the log out of the commit log. The caller holds writeMu.
func (l *Log) forgetLogged() error {
	l.waitForSyncs()
	return l.store.options.CommitLog.Forget(l.dir)
}

// ensureDir makes the log's folder, durably.
func (l *Log) ensureDir() error {
	if err := vfs.EnsureDir(l.store.fs, l.dir); err != nil {
		return err
	}
	return l.store.options.CommitLog.SyncParents(l.dir)
}
