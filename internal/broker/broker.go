package broker

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"maps"
	"path/filepath"
	"slices"
	"sync"
	"sync/atomic"

	"runnel/internal/broker/access"
	"runnel/internal/config"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/definitions"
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
	// Locked says that the caller holds the lock of LockFolder, and keeps it.
	Locked bool
	// Replicator is nil if there can be no followers.
	Replicator Replicator
	// ManualTicks leaves it to the caller to run Tick.
	ManualTicks bool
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
	config     config.Config
	logger     *slog.Logger
	fs         vfs.FS
	folder     folder
	lock       io.Closer
	clock      *clock.Clock
	replicator Replicator
	// transientStore holds the queues that go with the broker, and never syncs.
	store, transientStore *seglog.Store
	disk                  *diskGuard
	access                *access.Directory
	consumers             atomic.Int64
	stopping              atomic.Bool
	manualTicks           bool
	// openBookmarks counts the bookmark files with unsynced writes.
	openBookmarks    atomic.Int64
	maxOpenBookmarks int64
	compressor       compressor
	fenceLog         throttle
	counters         counters
	liveness         liveness

	// vhostChangeMu is held through the making or deleting of a virtual host.
	vhostChangeMu sync.Mutex
	// Changing vhostsByName takes definitionsMu first.
	vhostsMu     sync.RWMutex
	vhostsByName map[string]*VHost

	sessionsMu sync.Mutex
	// sessions holds those that have a client.
	sessions map[*Session]struct{}

	sources sources
	// deadLetterMu is held while a round of dead letters is read and written.
	deadLetterMu sync.Mutex

	// definitionsMu is held through a declare or a delete.
	definitionsMu                           sync.Mutex
	definitions                             *definitions.Store
	queueCount, exchangeCount, bindingCount int
	// transientCount is how many IDs have gone to what is not stored.
	transientCount uint64
	// uplinks are those of the config as it was last read.
	uplinks []config.Forward
	// unrepaired says that a full disk kept the start from writing the format
	// marker or mending the definitions.
	unrepaired bool

	mu sync.Mutex
	// aging holds what to do at every tick for the queues that expire, or whose messages do.
	aging map[*Queue]func()
	// due holds the queues that have asked for the next tick.
	due []*Queue
	// streams holds those that have started and are not closed.
	streams map[*stream]struct{}

	quit    chan struct{}
	tickers sync.WaitGroup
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
	b := &Broker{
		config: options.Config, logger: options.Logger, replicator: options.Replicator,
		manualTicks: options.ManualTicks, maxOpenBookmarks: int64(options.MaxOpenBookmarks),
		aging:   make(map[*Queue]func()),
		uplinks: options.Config.Forward,
		quit:    make(chan struct{}),
	}
	b.disk = &diskGuard{broker: b}
	b.fs = meteredFS{options.FS, b.disk}
	b.folder = folder{fs: b.fs, dir: filepath.Clean(b.config.DataDir)}
	b.vhostsByName, b.sessions = make(map[string]*VHost), make(map[*Session]struct{})
	storeOptions := StoreOptions(watchedFS{b.fs, &b.liveness.syncing}, &b.config, options.Clock.BootID())
	storeOptions.OnSync, storeOptions.Now = b.counters.syncs.observe, func() (int64, int64) { return b.clock.Now() }
	b.store = seglog.NewStore(storeOptions)
	storeOptions.FS, storeOptions.OnSync = vfs.NeverSync(b.fs), nil
	storeOptions.CacheBytes, storeOptions.MaxOpenFiles = storeOptions.CacheBytes/2, max(storeOptions.MaxOpenFiles/2, 1)
	b.transientStore = seglog.NewStore(storeOptions)
	return b
}

func (b *Broker) closeStores() {
	b.store.Close()
	b.transientStore.Close()
}

// segmentBytes returns the size of all segments.
func (b *Broker) segmentBytes() int64 {
	return b.store.Bytes() + b.transientStore.Bytes()
}

// Healthy returns why the broker cannot take messages, or nil.
func (b *Broker) Healthy() error {
	if alarm := b.Alarm(); alarm != nil {
		return fmt.Errorf("publishers are blocked: %s", alarm.Reason)
	}
	return nil
}

func (b *Broker) allQueues() []*Queue {
	var queues []*Queue
	for _, vhost := range b.VHosts() {
		vhost.mu.RLock()
		queues = slices.AppendSeq(queues, maps.Values(vhost.queues))
		vhost.mu.RUnlock()
	}
	return queues
}

// deletedQueues returns those that live on to send their dead letters.
func (b *Broker) deletedQueues() []*Queue {
	var queues []*Queue
	for _, vhost := range b.VHosts() {
		vhost.mu.RLock()
		queues = slices.AppendSeq(queues, maps.Values(vhost.deletedQueues))
		vhost.mu.RUnlock()
	}
	return queues
}

// BeginShutdown says that the clients are about to be disconnected.
func (b *Broker) BeginShutdown() { b.stopping.Store(true) }

// Close syncs everything and unlocks the folder. Its users must have stopped.
func (b *Broker) Close() error {
	close(b.quit)
	b.tickers.Wait()
	queues := append(b.allQueues(), b.deletedQueues()...)
	// A dead letter must not meet a closed queue, which it would take for a deleted one.
	_ = inParallel(queues, (*Queue).stop)
	err := inParallel(queues, (*Queue).close)
	b.closeStores()
	b.removeTransient()
	if clockErr := b.clock.Close(); clockErr != nil {
		// Ages then leave out the time since the last message.
		b.logger.Warn("could not record the time of the stop", "error", clockErr)
	}
	return errors.Join(err, b.unlock())
}

func (b *Broker) unlock() error {
	if b.lock == nil {
		return nil
	}
	return b.lock.Close()
}
