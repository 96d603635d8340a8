package node

import (
	"errors"
	"fmt"
	"io"
	"log/slog"
	"os"

	"runnel/internal/admin"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/units"
)

// loadDefinitions imports definitions_file, if there is one. A fault in the file is
// an error, as one in the config is. A disk that fails is not: what was stored before still works.
func loadDefinitions(path string, b *broker.Broker, logger *slog.Logger) error {
	if path == "" {
		return nil
	}
	text, err := readDefinitions(path)
	if err != nil {
		return fmt.Errorf("cannot read definitions_file %q: %w", path, rootCause(err))
	}
	logger = logger.With("file", path)
	report, err := admin.Import(b, text, admin.ImportOptions{})
	if _, inFile := errors.AsType[*api.Error](err); inFile {
		return fmt.Errorf("definitions_file %q: %w", path, err)
	}
	if err != nil {
		logger.Error("starting without the changes in definitions_file", "error", err)
		return nil
	}
	admin.LogImport(logger, report)
	return nil
}

// checkDefinitions finds most of what would make loadDefinitions stop the next start.
func checkDefinitions(path string) error {
	if path == "" {
		return nil
	}
	text, err := readDefinitions(path)
	if err != nil {
		return fmt.Errorf("cannot read definitions_file %q: %w", path, rootCause(err))
	}
	if err := admin.CheckDefinitions(text); err != nil {
		return fmt.Errorf("definitions_file %q: %w", path, err)
	}
	return nil
}

func readDefinitions(path string) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	text, err := io.ReadAll(io.LimitReader(file, admin.MaxDefinitionsBytes+1))
	if len(text) > admin.MaxDefinitionsBytes {
		return nil, fmt.Errorf("it is larger than the limit of %s", units.FormatBytes(admin.MaxDefinitionsBytes))
	}
	return text, err
}
