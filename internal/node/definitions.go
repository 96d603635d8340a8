package node

import (
	"errors"
	"fmt"
	"log/slog"
	"sync"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/broker/errs"
	"runnel/internal/config"
	"runnel/internal/front/admin/definitions"
	"runnel/internal/textfile"
)

// The waits between tries to store definitions_file double from the first to the longest.
const firstImportWait, longestImportWait = time.Second, time.Minute

// loadDefinitions imports definitions_file, if there is one. A fault in the file is
// an error, as one in the config is. A disk that fails is not: what was stored before
// still works, and the import is tried again until it succeeds or requests stops.
func (l *leading) loadDefinitions(cfg *config.Config, logger *slog.Logger) error {
	file, err := l.readDefinitionsFile(cfg, logger)
	if file == nil {
		return err
	}
	if err = file.load(); isFaultInFile(err) {
		return fmt.Errorf("definitions_file %q: %w", cfg.DefinitionsFile, err)
	}
	if err != nil {
		file.logger.Error("until definitions_file can be stored, only its users and permissions apply", "error", err)
		l.unstored.file = file
		// Were publishers to go on before the file's bindings exist, their messages would be confirmed and dropped.
		release := l.broker.HoldForImport()
		l.requests.active.Go(func() { file.retry(&l.unstored, l.requests.stopping, release) })
	}
	return nil
}

// reloadDefinitions does what the next start would, but a fault leaves all as it was. A follower gets
// the definitions from its leader, and only checks the file that it would use. The caller holds mu.
func (n *node) reloadDefinitions(next *config.Config) (err error) {
	if l := n.leading.Load(); l == nil {
		err = checkDefinitions(next.DefinitionsFile)
	} else {
		err = l.reloadDefinitions(next, n.logger)
	}
	if err != nil {
		n.logger.Error("could not reload definitions_file", "file", next.DefinitionsFile, "error", err)
		return err
	}
	n.config.DefinitionsFile, n.config.DefinitionsMode = next.DefinitionsFile, next.DefinitionsMode
	return nil
}

func (l *leading) reloadDefinitions(cfg *config.Config, logger *slog.Logger) error {
	file, err := l.readDefinitionsFile(cfg, logger)
	if file == nil {
		return err
	}
	l.unstored.mu.Lock()
	defer l.unstored.mu.Unlock()
	if err = file.load(); !isFaultInFile(err) && l.unstored.file != nil {
		l.unstored.file = file
	}
	return err
}

func isFaultInFile(err error) bool {
	return errors.As(err, new(*api.Error)) || errs.Is(err, errs.Invalid)
}

// definitionsFile is the file as it was read.
type definitionsFile struct {
	text   []byte
	apply  bool
	broker *broker.Broker
	logger *slog.Logger
}

// latestFile is what a start still tries to store, or nil. A reload replaces it, so that no try undoes that.
type latestFile struct {
	// mu is held while file is loaded.
	mu   sync.Mutex
	file *definitionsFile
}

func (f *latestFile) load() error {
	f.mu.Lock()
	defer f.mu.Unlock()
	err := f.file.load()
	if err == nil || isFaultInFile(err) {
		f.file = nil
	}
	return err
}

// readDefinitionsFile returns nil if the config names none.
func (l *leading) readDefinitionsFile(cfg *config.Config, logger *slog.Logger) (*definitionsFile, error) {
	if cfg.DefinitionsFile == "" {
		return nil, nil
	}
	text, err := readDefinitions(cfg.DefinitionsFile)
	if err != nil {
		return nil, err
	}
	return &definitionsFile{text, cfg.DefinitionsMode == config.DefinitionsApply, l.broker, logger.With("file", cfg.DefinitionsFile)}, nil
}

func (f definitionsFile) load() error {
	report, err := definitions.Import(f.broker, f.text, definitions.ImportOptions{AtStart: true, Apply: f.apply})
	if err == nil {
		definitions.LogImport(f.logger, report)
	}
	return err
}

// retry calls release once it is done, or room is not what it lacks.
func (f definitionsFile) retry(latest *latestFile, stopping <-chan struct{}, release func()) {
	for wait := firstImportWait; ; wait = min(2*wait, longestImportWait) {
		if !f.pause(wait, stopping) {
			return
		}
		switch err := latest.load(); {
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
