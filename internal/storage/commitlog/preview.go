package commitlog

import (
	"errors"
	"fmt"
	"maps"
	"slices"

	"runnel/internal/storage/vfs"
)

// Preview shows files as they would be after [Log.Replay]. It changes nothing: what
// they lack is held in memory, so a caller may look at a few paths at a time.
type Preview struct {
	log      *Log
	overlay  *vfs.Overlay
	contents *contents
}

// NewPreview reads the log and reports its damage. No path is shown replayed yet. The caller closes the result.
func NewPreview(options Options) (*Preview, error) {
	overlay := vfs.NewOverlay(options.FS)
	options.FS = overlay
	l := New(options)
	c, err := l.scan()
	if err != nil {
		return nil, fmt.Errorf("commitlog: %w", err)
	}
	l.reportDamage(c)
	return &Preview{l, overlay, c}, nil
}

// FS is for reading.
func (p *Preview) FS() vfs.FS { return vfs.ReadOnly(p.overlay) }

// Bytes returns about the most memory that each path needs to be shown. It must not be modified.
func (p *Preview) Bytes() map[string]int64 { return p.contents.bytes }

// Show has the wanted paths look replayed, and all others as they are. No file may be open.
func (p *Preview) Show(wanted func(path string) bool) error {
	p.overlay.Reset()
	failed, err := p.log.replay(p.contents, wanted)
	if err = errors.Join(append(slices.Collect(maps.Values(failed)), err)...); err != nil {
		return fmt.Errorf("commitlog: %w", err)
	}
	return nil
}

// Close lets go of the log's files.
func (p *Preview) Close() { p.contents.close() }
