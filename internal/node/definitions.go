package node

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/front/admin/definitions"
	"runnel/internal/textfile"
)

// The waits between tries to store definitions_file double from the first to the longest.
const firstImportWait, longestImportWait = time.Second, time.Minute

// loadDefinitions imports definitions_file, if there is one. A fault in the file is
// an error, as one in the config is. A disk that fails is not: what was stored before
// still works, and the import is tried again until it succeeds or requests stops.
func loadDefinitions(path string, b *broker.Broker, requests *requests, logger *slog.Logger) error {
	if path == "" {
		return nil
	}
	text, err := readDefinitions(path)
	if err != nil {
		return err
	}
	file := definitionsFile{text, b, logger.With("file", path)}
	err = file.load()
	if isFaultInFile(err) {
		return fmt.Errorf("definitions_file %q: %w", path, err)
	}
	if err != nil {
		file.logger.Error("until definitions_file can be stored, only its users and permissions apply", "error", err)
		// Were publishers to go on before the file's bindings exist, their messages would be confirmed and dropped.
		release := b.HoldForImport()
		requests.active.Go(func() { file.retry(requests.stopping, release) })
	}
	return nil
}

func isFaultInFile(err error) bool { return errors.As(err, new(*api.Error)) }

// definitionsFile is the file as it was at the start.
type definitionsFile struct {
	text   []byte
	broker *broker.Broker
	logger *slog.Logger
}

func (f definitionsFile) load() error {
	report, err := definitions.Import(f.broker, f.text, definitions.ImportOptions{AtStart: true})
	if err == nil {
		definitions.LogImport(f.logger, report)
	}
	return err
}

// retry calls release once it is done, or room is not what it lacks.
func (f definitionsFile) retry(stopping <-chan struct{}, release func()) {
	for wait := firstImportWait; ; wait = min(2*wait, longestImportWait) {
		if !f.pause(wait, stopping) {
			return
		}
		switch err := f.load(); {
		case err == nil:
			release()
			return
		case isFaultInFile(err):
			f.logger.Error("definitions_file no longer fits the broker", "error", err)
			release()
			return
		case !f.broker.LowOnDisk():
			release()
		}
	}
}

// pause ends early when a full disk has room again. It reports whether to go on.
func (f definitionsFile) pause(wait time.Duration, stopping <-chan struct{}) bool {
	wasLow := f.broker.LowOnDisk()
	for ; wait > 0 && (!wasLow || f.broker.LowOnDisk()); wait -= firstImportWait {
		select {
		case <-stopping:
			return false
		case <-time.After(firstImportWait):
		}
	}
	return true
}

// checkDefinitions finds most of what would make loadDefinitions stop the next start.
func checkDefinitions(path string) error {
	if path == "" {
		return nil
	}
	text, err := readDefinitions(path)
	if err != nil {
		return err
	}
	if err := definitions.Check(text); err != nil {
		return fmt.Errorf("definitions_file %q: %w", path, err)
	}
	return nil
}

func readDefinitions(path string) ([]byte, error) {
	text, err := textfile.Read(path, definitions.MaxBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read definitions_file %q: %w", path, err)
	}
	return text, nil
}
