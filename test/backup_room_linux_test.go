package test

import (
	"bytes"
	"os"
	"testing"
)

func TestBackupOfCompressedDataNeedsLittleMoreRoomThanIt(t *testing.T) {
	t.Parallel()
	stick := newLoopDisk(t, smallDiskBytes)
	b := startBroker(t, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms", "RUNNEL_STORAGE_SEGMENT_SIZE=1MiB")
	s, sh := b.newStream(t, nil), b.shell(t)
	const count = 2 * smallDiskBytes / (64 * kib)
	messages := make([]message, count)
	for i := range messages {
		messages[i].Body = bytes.Repeat([]byte("310 W, "), 64*kib/7)
	}
	s.send(messages...)
	eventually(t, "the stream to be compressed", func() bool {
		return printedJSON[struct {
			Bytes int64 `json:"disk_bytes"`
		}](sh.ok("streams", "show", s.name, "--json")).Bytes < 2*mib
	})
	dir := stick.path("backup")
	sh.ok("backup", dir)
	s.broker = restore(t, dir)
	s.expectCount(count)
	s.consume("", from("first")).expectRest(1)
}

func TestBackupWithoutRoomLeavesNothing(t *testing.T) {
	t.Parallel()
	stick := newLoopDisk(t, smallDiskBytes)
	b := startBroker(t)
	b.newStream(t, nil).publishSized(smallDiskBytes/(256*kib), 256*kib)
	dir := stick.path("backup")
	b.shell(t).fails(1, `\A(Copied.*\n)*.*no backup was made.*no space left.*\n\z`, "backup", dir)
	if _, err := os.Stat(dir); err == nil {
		t.Error("a backup that failed left a folder")
	}
}

// At the reserve the broker would block its publishers, or drop its oldest messages.
func TestBackupLeavesTheBrokerItsRoom(t *testing.T) {
	t.Parallel()
	disk := newLoopDisk(t, smallDiskBytes)
	b := disk.newBroker()
	b.start()
	const count = 7 * mib / (256 * kib)
	b.newStream(t, nil).publishSized(count, 256*kib)
	sh := b.shell(t)
	sh.fails(1, "no backup was made.*the broker's own disk", "backup", disk.path("backup"))
	sh.ok("status")
}
