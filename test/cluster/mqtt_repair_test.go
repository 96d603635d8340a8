package cluster

import (
	"bytes"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestALeaderGetsItsSessionsBackFromAFollowerWithTheirBacklog(t *testing.T) {
	p := newMQTTPair(t).start()
	p.leader.mqttSession("absent-screen").Subscribe("a", 1).Disconnect()
	backlog := "first " + strings.Repeat(strings.Repeat("x", 200<<10)+" ", 3) + "last"
	p.leader.mqtt("sensor").Connect(t).Put("a", 1, backlog).Disconnect()
	p.follower.stop()
	p.leader.stop()
	segments, err := filepath.Glob(filepath.Join(p.leader.dir, "queues", "*", "*.seg"))
	must(t, err)
	for _, segment := range segments {
		contents, err := os.ReadFile(segment)
		must(t, err)
		must(t, os.WriteFile(segment, bytes.ReplaceAll(contents, []byte("absent-screen"), []byte("rotten-screen")), 0o600))
	}
	// For now nobody seems to want the messages.
	p.leader.start().awaitLog("damage found")
	p.leader.awaitInSync(p.follower.start())
	p.leader.mqttSession("absent-screen").ExpectPresent(true).Expect(backlog)
}
