package service

import (
	"archive/tar"
	"bufio"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/http"
	"os"
	"os/signal"
	"path/filepath"
	"syscall"
	"time"

	"runnel/internal/api"
	"runnel/internal/cli/command"
	"runnel/internal/cli/local"
	"runnel/internal/cluster/replica"
	"runnel/internal/node"
	"runnel/internal/storage/vfs"
)

// toOutput, in place of a folder, asks for a tar on standard output.
const toOutput = "-"

func checkOutput(s local.Session) error {
	switch {
	case command.IsTerminal(s.Stdout):
		return command.UsageErrorf("a tar is not for a terminal; send standard output to a file or a pipe")
	case s.Has(command.JSONOption):
		return command.UsageErrorf("standard output carries the tar, so it cannot carry --json")
	}
	return nil
}

// copyToOutput makes the data folder in a temporary one, from which each segment leaves as soon as it is complete.
func copyToOutput(ctx context.Context, s local.Session, status *api.Status) (queues int, bytes int64, err error) {
	signal.Ignore(syscall.SIGPIPE)
	parent := cmp.Or(s.Variable("TMPDIR"), "/var/tmp") // /tmp is often memory
	dir, err := os.MkdirTemp(parent, "runnel-backup-")
	if err != nil {
		return 0, 0, fmt.Errorf("cannot make a temporary folder in %q; TMPDIR names another place: %w", parent, node.PathCause(err))
	}
	defer func() { _ = os.RemoveAll(dir) }() // its name says what it is
	response, err := s.Client.Send(ctx, http.MethodGet, api.RouteBackup.Path(), nil)
	if err != nil {
		return 0, 0, err
	}
	defer response.Body.Close()

	buffered := bufio.NewWriterSize(s.Stdout, 64<<10)
	out := &tarWriter{tar: tar.NewWriter(buffered), root: dir, time: time.Now().Truncate(time.Second)}
	meter := s.NewProgressMeter("Copied")
	queues, err = replica.PassBackup(keepReserve(response.Body, dir, status), vfs.OS{}, dir, meter.Update, out.move)
	meter.Finish()
	if err == nil {
		err = filepath.WalkDir(dir, out.add)
	}
	if err == nil {
		return queues, out.bytes, errors.Join(out.tar.Close(), buffered.Flush())
	}
	// A file without its contents makes tar fail, which it does not for an archive that just ends.
	_ = out.header(filepath.Join(dir, unfinishedName), tar.TypeReg, 1<<20)
	_ = buffered.Flush()
	if short, ok := errors.AsType[reserveError](err); ok {
		err = fmt.Errorf("%w, by setting TMPDIR", short)
	}
	return 0, 0, err
}

// A tarWriter names each file by its path below root.
type tarWriter struct {
	tar   *tar.Writer
	root  string
	time  time.Time
	bytes int64
}

func (w *tarWriter) header(path string, kind byte, size int64) error {
	name, err := filepath.Rel(w.root, path)
	header := &tar.Header{Typeflag: kind, Name: name, Size: size, Mode: 0o600, ModTime: w.time}
	if kind == tar.TypeDir {
		header.Name, header.Mode = name+"/", 0o700
	}
	return cmp.Or(err, w.tar.WriteHeader(header))
}

// add is an [fs.WalkDirFunc].
func (w *tarWriter) add(path string, entry fs.DirEntry, err error) error {
	switch {
	case err != nil:
		return err
	case path == w.root: // tar would give its mode to the folder that it unpacks in
		return nil
	case entry.IsDir():
		return w.header(path, tar.TypeDir, 0)
	}
	return w.move(path)
}

func (w *tarWriter) move(path string) error {
	file, err := os.Open(path)
	if err != nil {
		return err
	}
	defer file.Close()
	info, err := file.Stat()
	if err != nil {
		return err
	}
	if err = w.header(path, tar.TypeReg, info.Size()); err == nil {
		_, err = io.Copy(w.tar, file)
	}
	if err != nil {
		return fmt.Errorf("cannot write the output: %w", err)
	}
	w.bytes += info.Size()
	return os.Remove(path)
}
