package node

import (
	"log/slog"
	"syscall"

	"runnel/internal/config"
)

const (
	// fixedDescriptors covers standard I/O, the poller, listeners, the lock and files open for a moment.
	fixedDescriptors = 16
	maxHTTPClients   = 128
	maxTLSHandshakes = 256
	// There is one of either for each webClientBytes of the memory.
	webClientBytes = 1 << 20
	// plentyOfDescriptors stands for no limit, and fits an int everywhere.
	plentyOfDescriptors = 1 << 30
)

// descriptorShares says how many descriptors may go to what the config does not bound.
type descriptorShares struct {
	bookmarks, httpClients, tlsHandshakes int
}

// descriptorLimit returns RLIMIT_NOFILE, which the Go runtime has raised as far as it may.
func descriptorLimit() int {
	var limit syscall.Rlimit
	if err := syscall.Getrlimit(syscall.RLIMIT_NOFILE, &limit); err != nil {
		return plentyOfDescriptors
	}
	return int(min(limit.Cur, plentyOfDescriptors))
}

// shareDescriptors lowers the config's limits until they fit the process's, so
// that connections can never take the descriptors that storage needs.
func shareDescriptors(cfg *config.Config, limit int, withTLS bool, logger *slog.Logger) descriptorShares {
	eighth, sixteenth := max(limit/8, 4), max(limit/16, 2)
	shares := descriptorShares{bookmarks: eighth, httpClients: min(cfg.Limits.AtOnce(webClientBytes, maxHTTPClients), sixteenth)}
	if withTLS {
		shares.tlsHandshakes = min(cfg.Limits.AtOnce(webClientBytes, maxTLSHandshakes), sixteenth)
	}
	files := min(cfg.Storage.MaxOpenFiles, eighth)
	// Transient queues have half as many files again, and some clients are being refused.
	others := fixedDescriptors + files + files/2 + shares.bookmarks + shares.httpClients + shares.tlsHandshakes + sixteenth
	connections := min(cfg.Limits.MaxConnections, max(limit-others, 1))
	if files < cfg.Storage.MaxOpenFiles || connections < cfg.Limits.MaxConnections {
		logger.Warn("lowered limits to fit the number of file descriptors; raise it with ulimit -n or LimitNOFILE",
			"descriptors", limit, "max_connections", connections, "max_open_files", files)
	}
	cfg.Storage.MaxOpenFiles, cfg.Limits.MaxConnections = files, connections
	return shares
}
