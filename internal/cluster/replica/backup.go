package replica

import (
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"math"

	"runnel/internal/broker"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/config"
	"runnel/internal/storage/vfs"
)

const (
	// A backup goes on in rounds until one is so small that it shows a single moment.
	// Retention can drop what a long round has yet to read.
	momentaryBytes  = 1 << 20
	maxBackupRounds = 8
)

// WriteBackup sends all that is durable in a running broker, as it is when the call ends.
// The broker must stay open meanwhile.
func WriteBackup(ctx context.Context, b *broker.Broker, archive io.Writer) error {
	defer b.KeepLevelsOpen()()
	s := newSender(b, newFrameWriter(contextWriter{ctx, archive}), nil)
	if err := s.out.frame(kindGreeting, numbers(linkVersion), nil); err != nil {
		return err
	}
	for number := range maxBackupRounds {
		r := round{queues: b.StoredQueues(), whole: true}
		r.defined, r.sequence = b.BackupDefinitions()
		// A current value that moved in the last round would be in neither of its stream's logs,
		// and a checkpoint would take away the MQTT sessions that it has yet to read.
		for _, q := range r.queues {
			if number > 0 && (q.Settings().KeepLast || q.Name() == mqttstore.SessionsName) {
				defer q.Parts.Keeper.Hold()()
			}
		}
		feeds, backlog, err := s.capture(&r)
		if err != nil {
			return err
		}
		if err := errors.Join(s.out.frame(kindBacklog, numbers(uint64(backlog)), nil), s.sendClock()); err != nil {
			return err
		}
		if err := s.send(&r, feeds); err != nil {
			return err
		}
		if number > 0 && backlog < momentaryBytes {
			break
		}
	}
	return errors.Join(s.out.frame(kindEnd, nil, nil), s.out.Flush())
}

type contextWriter struct {
	ctx    context.Context
	writer io.Writer
}

func (w contextWriter) Write(data []byte) (int, error) {
	if err := w.ctx.Err(); err != nil {
		return 0, err
	}
	return w.writer.Write(data)
}

// ReadBackup makes a data folder of what WriteBackup sent, in a folder that is
// empty, and returns how many queues it has. It tells progress of the bytes so far.
func ReadBackup(archive io.Reader, fsys vfs.FS, dir string, progress func(done, total int64)) (queues int, err error) {
	return PassBackup(archive, fsys, dir, progress, nil)
}

// PassBackup is ReadBackup for a folder without room for it all. It gives each complete segment's file to
// take, unless that is nil. The data folder is those files, overwritten by all that dir has in the end.
func PassBackup(archive io.Reader, fsys vfs.FS, dir string, progress func(done, total int64), take func(path string) error) (queues int, err error) {
	in := newFrameReader(archive)
	if kind, p, err := in.next(); err != nil || kind != kindGreeting || p.number() != linkVersion {
		return 0, errors.Join(errors.New("the broker is another version of runnel than this command"), err)
	}
	cfg := config.Default()
	cfg.Streams.MaxProducers = math.MaxInt32 // as many as the broker knows
	cfg.Storage.Reserve = 0
	folder, err := openFolder(fsys, dir, &cfg, "", slog.New(slog.DiscardHandler))
	if err != nil {
		return 0, err
	}
	defer func() { err = errors.Join(err, folder.close()) }()
	if err := folder.prepare(); err != nil {
		return 0, err
	}
	var done, total int64
	for {
		kind, p, err := in.next()
		switch {
		case err != nil:
			return 0, fmt.Errorf("the broker stopped sending; its log may say why: %w", err)
		case kind == kindEnd:
			return len(folder.defined), errors.Join(folder.compress(func() bool { return false }), folder.blankWithdrawn())
		case kind == kindBacklog:
			total = done + int64(p.number())
		default:
			if err := folder.apply(kind, p); err != nil {
				return 0, err
			}
			if mirror := folder.mirrors[folder.selected.queue][folder.selected.folder]; take != nil && mirror != nil {
				if err := mirror.HandOver(take); err != nil {
					return 0, err
				}
			}
			done = min(done+int64(len(p.rest)), total)
			progress(done, total)
		}
	}
}

// blankWithdrawn leaves an empty file for each that was taken, and that the broker has dropped since.
func (f *Folder) blankWithdrawn() (err error) {
	for _, mirrors := range f.mirrors {
		for _, mirror := range mirrors {
			for _, path := range mirror.Withdrawn() {
				err = errors.Join(err, vfs.WriteAtomic(f.fs, path, nil))
			}
		}
	}
	return err
}
