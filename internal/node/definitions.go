package node

import (
	"errors"
	"fmt"
	"log/slog"

	"runnel/internal/admin"
	"runnel/internal/api"
	"runnel/internal/broker"
	"runnel/internal/textfile"
)

// loadDefinitions imports definitions_file, if there is one. A fault in the file is
// an error, as one in the config is. A disk that fails is not: what was stored before still works.
func loadDefinitions(path string, b *broker.Broker, logger *slog.Logger) error {
	if path == "" {
		return nil
	}
	text, err := readDefinitions(path)
	if err != nil {
		return err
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
