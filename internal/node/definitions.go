package node

import (
	"errors"
	"fmt"
	"log/slog"
	"time"

	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/front/admin"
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
		requests.active.Go(func() { file.retry(requests.stopping) })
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
	report, err := admin.Import(f.broker, f.text, admin.ImportOptions{AtStart: true})
	if err == nil {
		admin.LogImport(f.logger, report)
	}
	return err
}

func (f definitionsFile) retry(stopping <-chan struct{}) {
	for wait := firstImportWait; ; wait = min(2*wait, longestImportWait) {
		// Publishers go on when an alarm clears, and need the file's bindings then.
		var cleared <-chan struct{}
		if alarm := f.broker.Alarm(); alarm != nil {
			cleared = alarm.Cleared
		}
		select {
		case <-stopping:
			return
		case <-cleared:
		case <-time.After(wait):
		}
		switch err := f.load(); {
		case err == nil:
			return
		case isFaultInFile(err):
			f.logger.Error("definitions_file no longer fits the broker", "error", err)
			return
		}
	}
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
	if err := admin.CheckDefinitions(text); err != nil {
		return fmt.Errorf("definitions_file %q: %w", path, err)
	}
	return nil
}

func readDefinitions(path string) ([]byte, error) {
	text, err := textfile.Read(path, admin.MaxDefinitionsBytes)
	if err != nil {
		return nil, fmt.Errorf("cannot read definitions_file %q: %w", path, err)
	}
	return text, nil
}
