package broker

import (
	"sync"
	"sync/atomic"

	"runnel/internal/broker/policy"
	"runnel/internal/config"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
)

// catalog is the stored definitions, and what must change in step with them.
type catalog struct {
	folder datadir.Folder
	// policies is replaced under mu.
	policies     atomic.Pointer[policy.Set]
	onParameters atomic.Pointer[func()]

	// mu is held through a declare or a delete, and guards the rest.
	mu    sync.Mutex
	store *definitions.Store
	// These count what exists, stored or not.
	queues, exchanges, bindings int
	// transientCount is how many IDs have gone to what is not stored.
	transientCount uint64
	// These are from the config as it was last read.
	uplinks []config.Forward
	streams config.Streams
	// unrepaired says that a full disk kept the start from writing the format
	// marker or repairing the definitions.
	unrepaired bool
	// onPrepared is called whenever the marker has been made durable.
	onPrepared func()
}

// repair makes the marker and both copies of the definitions sound and durable.
// Like the other methods, it needs mu unless the caller is alone.
func (c *catalog) repair() error {
	if !c.unrepaired {
		return nil
	}
	if err := c.folder.Prepare(); err != nil {
		return err
	}
	c.onPrepared()
	if err := c.store.Repair(); err != nil {
		return err
	}
	c.unrepaired = false
	return nil
}

// put stores a new definition, which must not go into a folder that is unsound.
func (c *catalog) put(key string, value []byte) error {
	if err := c.repair(); err != nil {
		return err
	}
	return c.store.Put(key, value)
}

// newID returns the ID for a queue or an exchange. If it is to be stored, the caller stores it next.
func (c *catalog) newID(stored bool) (uint64, error) {
	if !stored {
		return c.transientID(), nil
	}
	err := c.repair()
	return c.store.Sequence() + 1, err
}

func (c *catalog) transientID() uint64 {
	c.transientCount++
	return datadir.TransientID | c.transientCount
}
