// Package inventory reads what a data folder holds outside its queues, for a start and
// for a check alike, and deals with the queue folders that no definition names.
package inventory

import (
	"errors"
	"fmt"
	"log/slog"
	"slices"
	"strings"

	"runnel/internal/broker/access"
	"runnel/internal/broker/policy"
	"runnel/internal/broker/schema"
	"runnel/internal/storage/clock"
	"runnel/internal/storage/datadir"
	"runnel/internal/storage/definitions"
	"runnel/internal/storage/vfs"
)

// Inventory is what a data folder holds outside its queues.
type Inventory struct {
	schema.Set
	Store    *definitions.Store
	Clock    *clock.Clock
	Access   *access.Directory
	Policies *policy.Set
	Marker   datadir.Marker
	// LostVHosts are known only from what is in them.
	LostVHosts []string
	// Orphans are the queue folders that no definition names.
	Orphans []uint64
	// Problems describes the damage found.
	Problems []string

	fs     vfs.FS
	folder datadir.Folder
	// deleted are the folders of those orphans whose delete a crash cut short.
	deleted []string
	// trusted says that an orphan's queue really was deleted.
	trusted bool
}

// Read reads the marker, the clock and the definitions. It writes nothing.
func Read(fsys vfs.FS, folder datadir.Folder, source clock.Source) (*Inventory, error) {
	c := &Inventory{fs: fsys, folder: folder}
	var err error
	if c.Marker, err = c.folder.ReadMarker(); err != nil {
		return nil, err
	}
	var report definitions.Report
	if c.Store, report, err = definitions.Open(c.fs, c.folder.Dir()); err != nil {
		return nil, err
	}
	if c.Orphans, err = c.folder.QueueIDs(); err != nil {
		return nil, err
	}
	c.Problems, c.trusted = report.Problems, report.Trusted
	used := c.Store.Sequence() > 0 || len(c.Orphans) > 0
	if c.Marker == datadir.MarkerDamaged || c.Marker == datadir.MarkerMissing && used {
		c.Problems = append(c.Problems, c.folder.MarkerPath()+": the format marker is damaged or missing")
	}
	c.Clock = clock.Open(c.fs, c.folder.ClockPath(), source)
	if c.Clock.Damaged() {
		if c.Marker == datadir.MarkerMissing && !used {
			return nil, errors.New("it holds no runnel data, and a file named clock that runnel would overwrite; choose an empty folder")
		}
		c.Problems = append(c.Problems, c.folder.ClockPath()+": the clock file is damaged; messages may be kept longer than their age limit")
	}
	c.readDefinitions()
	defined := make(map[uint64]bool)
	for _, d := range c.Queues {
		defined[d.ID] = true
	}
	c.Orphans = slices.DeleteFunc(c.Orphans, func(id uint64) bool { return defined[id] })
	return c, nil
}

// readDefinitions decodes the store.
func (c *Inventory) readDefinitions() {
	var unreadable, unreadablePolicies []string
	c.Access, unreadable = access.Load(c.Store.All())
	c.Policies, unreadablePolicies = policy.Load(c.Store.All())
	unreadable = append(unreadable, unreadablePolicies...)
	c.VHosts = map[string]schema.VHost{access.DefaultVHost: {Name: access.DefaultVHost}}
	for key, value := range c.Store.All() {
		if strings.HasPrefix(key, definitions.SettingPrefix) || access.Owns(key) || policy.Owns(key) {
			continue
		}
		if err := c.Add(key, value); err != nil {
			unreadable = append(unreadable, key)
		}
	}
	for _, key := range unreadable {
		c.Problems = append(c.Problems, fmt.Sprintf("the definition %q cannot be understood", key))
		c.trusted = false
	}
	for _, d := range c.Queues {
		c.needVHost(d.VHost)
	}
	for _, x := range c.Exchanges {
		c.needVHost(x.VHost)
	}
	for _, name := range c.Policies.VHosts() {
		c.needVHost(name)
	}
}

// needVHost keeps the loss of one definition from taking a virtual host's queues with it.
func (c *Inventory) needVHost(name string) {
	if _, defined := c.VHosts[name]; !defined {
		c.VHosts[name] = schema.VHost{Name: name}
		c.LostVHosts = append(c.LostVHosts, name)
		c.Problems = append(c.Problems, fmt.Sprintf("the definition of vhost %q is lost; what was in it is kept", name))
	}
}

// WasDeleted reports whether an orphan is what a crash left of a delete, and
// not a queue whose definition was lost.
func (c *Inventory) WasDeleted(orphan uint64) bool {
	return c.trusted && orphan <= c.Store.Sequence()
}

// ClearOrphans finishes the deletes that a crash cut short, and moves aside the
// folders whose definitions were lost.
func (c *Inventory) ClearOrphans(log *slog.Logger) {
	highest := c.Store.Sequence()
	for _, id := range c.Orphans {
		highest = max(highest, id)
		dir := c.folder.QueueDir(id)
		if c.WasDeleted(id) {
			c.deleted = append(c.deleted, dir)
			continue
		}
		aside, err := c.folder.SetAside(id)
		log.Error("damage found", "detail", dir+": no definition names this queue folder", "kept", aside)
		if err != nil {
			log.Warn("could not move a queue folder aside", "error", err)
		}
	}
	c.Store.SkipTo(highest)
}

// FinishDeletes waits for the definitions to be durable, or a power cut could
// bring a queue back without its messages and offsets.
func (c *Inventory) FinishDeletes(log *slog.Logger) {
	if !c.Store.Durable() {
		return
	}
	for _, dir := range c.deleted {
		if err := vfs.RemoveTree(c.fs, dir); err != nil {
			log.Warn("could not remove a deleted queue's folder", "error", err)
		}
	}
}
