package replica

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker/access"
	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

const (
	// The wait before calling the leader again doubles between these.
	minRedial = 50 * time.Millisecond
	maxRedial = time.Second
	// maxRedialWhenFull spares the flash and the log of both nodes.
	maxRedialWhenFull = 30 * time.Second
	// trustTimeout is how long a follower believes that it is in sync after a barrier
	// said so. It is over before the leader stops waiting.
	trustTimeout = stallTimeout - pingInterval
	// maxUnanswered bounds the barriers that wait for their syncs.
	maxUnanswered = 256

	bookmarkSyncInterval = time.Second
	compressInterval     = 2 * time.Second
)

// FollowerOptions configure a Follower.
type FollowerOptions struct {
	Config      config.Config
	Name        string
	Credentials *Credentials
	Logger      *slog.Logger
	FS          vfs.FS
	BootID      string
	// OnInSync, if not nil, is called whenever the follower comes into sync.
	OnInSync func()
}

// Follower keeps a data folder equal to a leader's. Only one call of Follow may run at a time.
type Follower struct {
	FollowerOptions

	mu sync.Mutex
	// leader is the name of the node at the other end, while there is a link.
	leader string
	epoch  uint64
	// trustedUntil is when it no longer counts as in sync.
	trustedUntil time.Time
	lagBytes     int64
	fault        error
	directory    *access.Directory
	// proxy is where clients go, and changed is closed when that is replaced.
	proxy   *proxy
	changed chan struct{}
}

// NewFollower returns a follower that has no leader yet.
func NewFollower(options FollowerOptions) *Follower {
	return &Follower{FollowerOptions: options, changed: make(chan struct{})}
}

// Inspect reads the folder while Follow does not run, and shows its epoch and users from then on.
func (f *Follower) Inspect() (*FolderState, error) {
	state, err := Inspect(f.FS, f.Config.DataDir)
	if err == nil {
		f.show(state)
	}
	return state, err
}

func (f *Follower) show(state *FolderState) {
	directory, _ := access.Load(state.definitions.All()) // whoever leads reports what is unreadable
	f.mu.Lock()
	defer f.mu.Unlock()
	f.directory, f.epoch = directory, state.Epoch
}

// Follow copies from the leader at an address, and passes clients on to it, until
// the context ends. It tries again after any fault, and leaves the folder synced.
// With a cluster given, no other's leader will do.
func (f *Follower) Follow(ctx context.Context, address, cluster string) {
	clients := f.startProxy(ctx, address)
	defer f.setProxy(nil)
	var folder *Folder
	for delay, logged := minRedial, ""; ctx.Err() == nil; {
		var err error
		if folder == nil {
			folder, err = f.open()
		}
		if err == nil {
			var used bool
			used, err = f.session(ctx, folder, clients, cluster)
			if used {
				_ = folder.close() // opening it again finds what did not last
				folder = nil
			}
		}
		f.mu.Lock()
		wasInSync := !f.trustedUntil.IsZero()
		f.leader, f.trustedUntil, f.fault = "", time.Time{}, err
		f.mu.Unlock()
		if wasInSync || errors.Is(err, errRepairing) {
			delay, logged = minRedial, ""
		}
		// An address's port number changes with each try.
		kind := fmt.Sprint(rootCause(err))
		if ctx.Err() == nil && kind != logged {
			f.Logger.Warn("cannot follow the leader; trying again", "leader", address, "reason", err)
			logged = kind
		}
		select {
		case <-time.After(delay):
		case <-ctx.Done():
		}
		if _, refused := errors.AsType[refusal](err); refused || vfs.IsFull(err) {
			delay = min(2*delay, maxRedialWhenFull)
		} else {
			delay = min(2*delay, maxRedial)
		}
	}
	if folder != nil {
		_ = folder.close() // nothing was written
	}
	f.mu.Lock()
	f.fault = nil
	f.mu.Unlock()
}

func rootCause(err error) error {
	for errors.Unwrap(err) != nil {
		err = errors.Unwrap(err)
	}
	return err
}

func (f *Follower) open() (*Folder, error) {
	folder, err := openFolder(f.FS, f.Config.DataDir, &f.Config, f.BootID, f.Logger)
	if err != nil {
		return nil, err
	}
	f.show(folder.FolderState)
	if err := folder.openLogs(); err != nil {
		return nil, errors.Join(err, folder.close())
	}
	return folder, nil
}

// session runs one link. It reports whether it may have changed the folder.
func (f *Follower) session(ctx context.Context, folder *Folder, clients *proxy, cluster string) (used bool, err error) {
	folder.Node = cmp.Or(folder.Node, NewID())
	k, leader, err := f.Credentials.dial(ctx, clients.address, greeting{
		Purpose: purposeFollow, Name: f.Name, Node: folder.Node, Cluster: folder.Cluster, Epoch: folder.Epoch,
		Following: folder.Following, Copied: folder.dataEpoch(), Sequence: folder.leaderSequence(),
	})
	if err != nil {
		return false, explainLink(err)
	}
	defer k.Close()
	if cluster != "" && leader.Cluster != cluster {
		return false, fmt.Errorf("%s leads another cluster than etcd says", leader.Name)
	}
	if err := folder.mayFollow(leader); err != nil {
		return false, err
	}
	session, end := context.WithCancelCause(ctx)
	defer end(nil)
	context.AfterFunc(session, func() { k.Close() })
	in, out := newFrameReader(k), newFrameWriter(deadlineWriter{k})
	if err = folder.describe(out); err == nil {
		err = folder.lend(k, in, out)
	}
	if err != nil {
		return false, explainLink(err)
	}
	if err := folder.join(leader, cluster != ""); err != nil {
		return true, err
	}
	f.mu.Lock()
	f.leader, f.epoch = leader.Name, leader.Epoch
	f.mu.Unlock()
	clients.noteLeader(leader)

	barriers := make(chan pendingSyncs, maxUnanswered)
	var helpers sync.WaitGroup
	helpers.Go(func() { end(answer(session, barriers, out)) })
	helpers.Go(func() { f.compress(session, folder) })
	end(f.receive(session, k, in, folder, barriers))
	helpers.Wait()
	err = explainLink(context.Cause(session))
	if errors.Is(err, errStalled) {
		err = errors.New("the leader has gone silent, or this node has stalled")
	}
	return true, err
}

// receive applies rounds, and hands each barrier on to be answered.
func (f *Follower) receive(session context.Context, k link, in *frameReader, folder *Folder, barriers chan<- pendingSyncs) error {
	var inSync bool
	var bookmarksSyncedAt time.Time
	for {
		// Once it is in sync only a barrier gives more time, so that it stops believing so after a freeze.
		if !inSync {
			_ = k.SetReadDeadline(time.Now().Add(silenceTimeout)) // a closed link fails below
		}
		kind, p, err := in.next()
		switch {
		case err != nil:
		case kind == kindBarrier:
			flags, syncBookmarks := p.number(), time.Since(bookmarksSyncedAt) >= bookmarkSyncInterval
			if syncBookmarks {
				bookmarksSyncedAt = time.Now()
			}
			select {
			case barriers <- folder.startSyncs(flags, syncBookmarks):
			case <-session.Done():
				return session.Err()
			}
			inSync = flags&followerInSync != 0
			err = f.noteBarrier(k, folder, inSync)
		case kind == kindBacklog:
			f.mu.Lock()
			f.lagBytes = int64(p.number())
			f.mu.Unlock()
		case kind == kindDefined:
			err = folder.apply(kind, p)
			if folder.usersChanged {
				f.show(folder.FolderState)
			}
			if err == nil {
				err = folder.noteSequence(p.number())
			}
		default:
			err = folder.apply(kind, p)
			if !inSync {
				f.mu.Lock()
				f.lagBytes = max(f.lagBytes-int64(len(p.rest)), 0)
				f.mu.Unlock()
			}
		}
		if err != nil {
			return err
		}
	}
}

func (f *Follower) noteBarrier(k link, folder *Folder, inSync bool) error {
	if !inSync {
		return nil
	}
	whole := folder.Identity
	whole.Whole = true
	if err := folder.setIdentity(whole); err != nil {
		return err
	}
	f.mu.Lock()
	defer f.mu.Unlock()
	now := time.Now()
	if f.trustedUntil.IsZero() {
		f.Logger.Info("in sync with the leader", "leader", f.leader, "epoch", f.epoch)
		if f.OnInSync != nil {
			f.OnInSync()
		}
	} else if now.After(f.trustedUntil) {
		return errStalled
	}
	f.trustedUntil, f.lagBytes, f.fault = now.Add(trustTimeout), 0, nil
	return k.SetReadDeadline(f.trustedUntil)
}

// answer tells the leader of each barrier whose syncs have finished.
func answer(session context.Context, barriers <-chan pendingSyncs, out frameWriter) error {
	for {
		select {
		case d := <-barriers:
			if err := d.wait(); err != nil {
				return err
			}
			if err := errors.Join(out.frame(kindAnswer, nil, nil), out.Flush()); err != nil {
				return err
			}
		case <-session.Done():
			return session.Err()
		}
	}
}

func (f *Follower) compress(session context.Context, folder *Folder) {
	for interval := compressInterval; ; {
		select {
		case <-time.After(interval):
		case <-session.Done():
			return
		}
		interval = compressInterval
		if err := folder.compress(func() bool { return session.Err() != nil }); err != nil {
			f.Logger.Warn("could not compress a segment", "error", err)
			interval = time.Minute
		}
	}
}

// Status describes the follower, and gives the users who may log in to it and why it is not in sync, or nil.
func (f *Follower) Status() (*api.Replication, *access.Directory, error) {
	f.mu.Lock()
	defer f.mu.Unlock()
	status := &api.Replication{
		Name: f.Name, Role: api.RoleFollower, Epoch: f.epoch, Leader: f.leader, InSync: time.Now().Before(f.trustedUntil),
		LagBytes: f.lagBytes, MinCopies: f.Config.Replication.MinCopies,
	}
	switch {
	case status.InSync:
		return status, f.directory, nil
	case f.leader != "":
		return status, f.directory, fmt.Errorf("not in sync: catching up with %s", f.leader)
	case f.fault != nil:
		status.LastError = f.fault.Error()
		return status, f.directory, fmt.Errorf("not in sync: %w", f.fault)
	default:
		return status, f.directory, errors.New("not in sync: there is no leader yet")
	}
}
