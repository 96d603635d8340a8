package cli

import (
	"errors"
	"fmt"
	"io/fs"
	"syscall"

	"runnel/internal/broker"
	"runnel/internal/node"
	"runnel/internal/vfs"
)

// explainCheck turns a failure of broker.Check into one line that ends with the fix.
func explainCheck(dir string, err error) error {
	switch {
	case errors.Is(err, vfs.ErrLocked):
		return fmt.Errorf("the data folder %q is locked by a running broker; stop it, then check again", dir)
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("cannot read the data folder %q: %w; run the check as the broker's user", dir, node.PathCause(err))
	case errors.Is(err, fs.ErrNotExist), errors.Is(err, syscall.ENOTDIR):
		return fmt.Errorf("there is no data folder at %q; name the broker's with %s", dir, dataDirOption.usage())
	case errors.Is(err, broker.ErrNewerFormat):
		return fmt.Errorf("the data folder %q has a newer format than this runnel reads; check it with a newer runnel", dir)
	}
	return fmt.Errorf("cannot check the data folder %q: %w", dir, err)
}
