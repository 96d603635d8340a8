package commands

import (
	"bytes"
	"os"
	"testing"

	"runnel/test/harness"
)

func TestBackupOfCompressedDataNeedsLittleMoreRoomThanIt(t *testing.T) {
	t.Parallel()
	stick := harness.NewLoopDisk(t, harness.SmallDiskBytes)
	b := harness.StartBroker(t, "RUNNEL_STORAGE_COMPRESS_AFTER=1ms", "RUNNEL_STORAGE_SEGMENT_SIZE=1MiB")
	s, sh := b.NewStream(t, nil), b.Shell(t)
	const count = 2 * harness.SmallDiskBytes / (64 * harness.KiB)
	messages := make([]message, count)
	for i := range messages {
		messages[i].Body = bytes.Repeat([]byte("310 W, "), 64*harness.KiB/7)
	}
	s.Send(messages...)
	eventually(t, "the stream to be compressed", func() bool {
		return harness.PrintedJSON[struct {
			Bytes int64 `json:"disk_bytes"`
		}](sh.Ok("streams", "show", s.Name, "--json")).Bytes < 2*harness.MiB
	})
	dir := stick.Path("backup")
	sh.Ok("backup", dir)
	s.Broker = restore(t, dir)
	s.ExpectCount(count)
	s.Consume("", harness.From("first")).ExpectRest(1)
}

func TestBackupWithoutRoomLeavesNothing(t *testing.T) {
	t.Parallel()
	stick := harness.NewLoopDisk(t, harness.SmallDiskBytes)
	b := harness.StartBroker(t)
	b.NewStream(t, nil).PublishSized(harness.SmallDiskBytes/(256*harness.KiB), 256*harness.KiB)
	dir := stick.Path("backup")
	b.Shell(t).Fails(1, `\A(Copied.*\n)*.*no backup was made.*no space left.*\n\z`, "backup", dir)
	if _, err := os.Stat(dir); err == nil {
		t.Error("a backup that failed left a folder")
	}
}

// At the reserve the broker would block its publishers, or drop its oldest messages.
func TestBackupLeavesTheBrokerItsRoom(t *testing.T) {
	t.Parallel()
	disk := harness.NewLoopDisk(t, harness.SmallDiskBytes)
	b := disk.NewBroker()
	b.Start()
	const count = 7 * harness.MiB / (256 * harness.KiB)
	b.NewStream(t, nil).PublishSized(count, 256*harness.KiB)
	sh := b.Shell(t)
	sh.Fails(1, "no backup was made.*the broker's own disk", "backup", disk.Path("backup"))
	sh.Ok("status")
}
