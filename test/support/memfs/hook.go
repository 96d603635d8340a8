package memfs

import (
	"errors"
	"io/fs"
)

// Kind names an operation.
type Kind string

// The operations that a hook sees. SyncFiles is one OpSync for each file.
const (
	OpOpen     Kind = "open" // of an existing file
	OpCreate   Kind = "create"
	OpRead     Kind = "read"
	OpWrite    Kind = "write"
	OpSize     Kind = "size"
	OpTruncate Kind = "truncate"
	OpSync     Kind = "sync"
	OpClose    Kind = "close" // the file is closed even if the hook fails it
	OpMkdir    Kind = "mkdir"
	OpRemove   Kind = "remove"
	OpRename   Kind = "rename"
	OpList     Kind = "list"
	OpSyncDir  Kind = "syncdir"
	OpSpace    Kind = "space"
	OpLock     Kind = "lock"
)

// Changes reports whether an operation can alter what a power cut leaves.
func (k Kind) Changes() bool {
	switch k {
	case OpCreate, OpWrite, OpTruncate, OpSync, OpMkdir, OpRemove, OpRename, OpSyncDir:
		return true
	}
	return false
}

// Op is an operation that is about to happen.
type Op struct {
	Kind Kind
	// Path is as the caller gave it: for a rename the old one, and for an open
	// file the one by which it was opened.
	Path string
}

// ErrSkip, from a hook, makes an OpSync or OpSyncDir report success and do
// nothing. Other operations go ahead.
var ErrSkip = errors.New("memfs: pretend success")

// SetHook has hook called before every operation; nil removes it. An error from
// the hook fails the operation. No lock is held, so the hook may block or call
// PowerCut and Clone, and it runs concurrently if the callers do.
func (m *FS) SetHook(hook func(Op) error) { m.hook.Store(&hook) }

// before runs the hook for an operation that cannot be skipped.
func (m *FS) before(kind Kind, path string) error {
	_, err := m.beforeSync(kind, path)
	return err
}

func (m *FS) beforeSync(kind Kind, path string) (skip bool, err error) {
	hook := m.hook.Load()
	if hook == nil || *hook == nil {
		return false, nil
	}
	err = (*hook)(Op{Kind: kind, Path: path})
	if errors.Is(err, ErrSkip) {
		return true, nil
	}
	return false, fail(kind, path, err)
}

func fail(kind Kind, path string, err error) error {
	if err == nil {
		return nil
	}
	return &fs.PathError{Op: string(kind), Path: path, Err: err}
}
