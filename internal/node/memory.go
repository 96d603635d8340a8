package node

import (
	"log/slog"
	"os"
	"runtime/debug"

	"runnel/internal/config"
	"runnel/internal/node/systemd"
	"runnel/internal/units"
)

// Memory returns what the broker may use: its control group's limit, or else half of
// the machine, which it shares with other programs. It returns 0 if neither is known.
func Memory() int64 {
	root := os.DirFS("/")
	group, machine := systemd.MemoryLimit(root), systemd.MachineMemory(root)
	if group > 0 && (group <= machine || machine == 0) {
		return group
	}
	return machine / 2
}

// releaseGarbageOfStart is for a start that opened so much that the collector had to run. It leaves
// about as much garbage as it keeps, which a quiet broker would hold for many minutes.
func releaseGarbageOfStart() {
	var stats debug.GCStats
	debug.ReadGCStats(&stats)
	if stats.NumGC > 0 {
		go debug.FreeOSMemory()
	}
}

func logLimits(logger *slog.Logger, l *config.Limits) {
	logger.Info("limits", "memory", units.FormatBytes(l.Memory),
		"max_message_size", units.FormatBytes(l.MaxMessageSize), "max_incoming_bytes", units.FormatBytes(l.MaxIncomingBytes),
		"max_connections", l.MaxConnections, "max_consumers", l.MaxConsumers,
		"max_queues", l.MaxQueues, "max_exchanges", l.MaxExchanges, "max_bindings", l.MaxBindings)
}
