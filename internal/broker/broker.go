package broker

import (
	"errors"
	"io"
	"log/slog"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/access"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/queue"
	"runnel/internal/broker/queue/stream"
	"runnel/internal/broker/uplink"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/seglog"
	"runnel/internal/storage/vfs"
)

// Options configure a broker.
type Options struct {
	Config config.Config
	Logger *slog.Logger
	// FS and Clock are the real ones if nil.
	FS    vfs.FS
	Clock clock.Source
	// MaxOpenBookmarks bounds the bookmark files that stay open between two
	// ticks; past it they are synced at once. Zero means no bound.
	MaxOpenBookmarks int
	// Locked says that the caller holds the lock of [datadir.Folder.Lock], and keeps it.
	Locked bool
	// Replicator is nil if there can be no followers.
	Replicator Replicator
	// Paused holds back retention, expiry and dead letters until [Broker.Resume].
	Paused bool
}

func (o *Options) fillDefaults() {
	if o.FS == nil {
		o.FS = vfs.OS{}
	}
	if o.Clock == nil {
		o.Clock = clock.System()
	}
}

// Broker is everything in one data folder. It is safe for concurrent use.
type Broker struct {
	shared     *queue.Shared
	lock       io.Closer
	replicator Replicator
	access     *access.Directory

	catalog  catalog
	vhosts   vhostSet
	sessions sessionSet
	sources  *uplink.Sources
	chores   chores
	liveness activities
	syncs    syncHistogram

	// deadLetterMu makes rounds of dead letters take turns, so that they share one
	// round's memory and do not each count on the same room.
	deadLetterMu sync.Mutex
	stopping     atomic.Bool
}

// Open locks the data folder, making it if need be, and recovers what is in it.
// Damage is logged and worked around, and a full disk does not stop it.
func Open(options Options) (*Broker, error) {
	options.fillDefaults()
	b := newBroker(options)
	if err := b.open(options); err != nil {
		b.closeStores()
		_ = b.unlock() // the first error says more
		return nil, err
	}
	if !options.Paused {
		b.Resume()
	}
	return b, nil
}

func newBroker(options Options) *Broker {
	cfg := &options.Config
	shared := &queue.Shared{Config: cfg, Log: options.Logger, Followers: options.Replicator, MaxOpenBookmarks: int64(options.MaxOpenBookmarks)}
	b := &Broker{
		shared: shared, replicator: options.Replicator,
		vhosts:   vhostSet{byName: make(map[string]*VHost)},
		sessions: sessionSet{all: make(map[*Session]struct{}), byUser: make(map[string]usage)},
		chores:   chores{aging: make(map[*Queue]struct{}), quit: make(chan struct{})},
	}
	shared.Disk = b.newDiskGuard(options.FS)
	shared.FS = shared.Disk.FS()
	shared.Folder = datadir.New(shared.FS, cfg.DataDir)
	b.catalog.folder, b.catalog.uplinks, b.catalog.streams = shared.Folder, config.Pushes(cfg.Forward), cfg.Streams
	b.catalog.policies.Store(new(policy.Set))

	watched := b.liveness.syncing.WatchSyncs(shared.FS)
	shared.CommitLog = b.newCommitLog(watched)
	storeOptions := StoreOptions(watched, cfg, options.Clock.BootID())
	storeOptions.CommitLog = shared.CommitLog
	storeOptions.OnSync, storeOptions.Now = b.syncs.observe, func() (int64, int64) { return shared.Clock.Now() }
	shared.Store = seglog.NewStore(storeOptions)
	storeOptions.FS, storeOptions.OnSync, storeOptions.CommitLog = vfs.NeverSync(shared.FS), nil, nil
	storeOptions.CacheBytes, storeOptions.MaxOpenFiles = storeOptions.CacheBytes/2, max(storeOptions.MaxOpenFiles/2, 1)
	shared.TransientStore = seglog.NewStore(storeOptions)
	return b
}

// StoreOptions are those that the logs of a data folder need.
func StoreOptions(fsys vfs.FS, cfg *config.Config, bootID string) seglog.Options {
	return seglog.Options{
		FS:                fsys,
		MaxProducers:      cfg.Streams.MaxProducers,
		MaxProducersInAll: cfg.Limits.ProducersInAll(),
		SyncInterval:      cfg.Storage.SyncInterval,
		CacheBytes:        cfg.Storage.CacheSize,
		MaxOpenFiles:      cfg.Storage.MaxOpenFiles,
		Labels:            stream.Labels,
		BootID:            bootID,
	}
}

func (b *Broker) closeStores() {
	b.shared.Store.Close()
	b.shared.TransientStore.Close()
}

// Resume starts what [Options].Paused has held back.
func (b *Broker) Resume() {
	// Only now can a dead letter find its way.
	for _, q := range b.queuesWithDeleted() {
		q.start()
	}
	b.startChores()
}

// BeginShutdown says that the clients are about to be disconnected.
func (b *Broker) BeginShutdown() { b.stopping.Store(true) }

// Close syncs everything and unlocks the folder. Its users must have stopped.
func (b *Broker) Close() error {
	b.eachVHost((*VHost).stopMQTT)
	b.chores.stop()
	queues := b.queuesWithDeleted()
	// A dead letter must not meet a closed queue, which it would take for a deleted one.
	forEachInParallel(queues, (*Queue).Stop)
	_ = b.shared.CommitLog.Stop() // one checkpoint spares each queue its own; Close tries again
	err := errors.Join(inParallel(queues, (*Queue).Close), b.shared.CommitLog.Close())
	b.closeStores()
	b.removeTransient()
	if clockErr := b.shared.Clock.Close(); clockErr != nil {
		// Ages then leave out the time since the last message.
		b.shared.Log.Warn("could not record the time of the stop", "error", clockErr)
	}
	return errors.Join(err, b.unlock())
}

func (b *Broker) unlock() error {
	if b.lock == nil {
		return nil
	}
	return b.lock.Close()
}
