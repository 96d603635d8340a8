package seglog

import (
	"testing"
	"testing/synctest"
	"time"

	"runnel/test/support/memfs"
)

func TestRecordsAreHiddenUntilSynced(t *testing.T) {
	r := openRig(t, Options{}, LogOptions{})
	r.fill(1, 1, 10)
	commit := r.add(r.records(2, 10)...).Commit
	wantOffsets(t, r.readFrom(1), []int64{1})
	done, _ := commit.Result()
	wantEqual(t, "done", done, false)
	must(t, commit.Wait())
	wantOffsets(t, r.readFrom(1), []int64{1, 2, 3})
}

func TestReadUnsyncedShowsRecordsAndSparesTheSync(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRig(t, Options{ReadUnsynced: true}, LogOptions{})
		woken := newAlarm()
		r.NewReader(1, nil).Notify(woken)
		commit := r.add(r.records(2, 10)...).Commit
		synctest.Wait()
		wantEqual(t, "wakes", len(woken), 1)
		wantOffsets(t, r.readFrom(1), []int64{1, 2})
		done, _ := commit.Result()
		wantEqual(t, "done", done, false)
	})
}

func TestWaitingHurriesTheSync(t *testing.T) {
	waits := map[string]func(r *rig, w Waker){
		"on the commit": func(r *rig, w Waker) {
			commit := r.add(r.records(1, 10)...).Commit
			commit.Notify(w)
		},
		"reader before the append": func(r *rig, w Waker) {
			r.NewReader(1, nil).Notify(w)
			r.add(r.records(1, 10)...)
		},
		"reader after the append": func(r *rig, w Waker) {
			r.add(r.records(1, 10)...)
			r.NewReader(1, nil).Notify(w)
		},
	}
	for name, wait := range waits {
		t.Run(name, func(t *testing.T) {
			synctest.Test(t, func(t *testing.T) {
				r, woken := openRig(t, Options{}, LogOptions{}), newAlarm()
				wait(r, woken)
				synctest.Wait()
				wantOffsets(t, r.readFrom(1), []int64{1})
				r.fill(1, 1, 10)
				wantEqual(t, "wakes", len(woken), 1)
			})
		})
	}
}

func TestSyncHereActsOnlyOnAQuickDisk(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRig(t, Options{}, LogOptions{})
		syncHere := func() (done bool, err error) {
			synctest.Wait()
			commit := r.add(r.records(1, 10)...).Commit
			commit.SyncHere()
			done, err = commit.Result()
			must(t, commit.Wait())
			return done, err
		}
		r.fill(1, 1, 10)
		r.disk.SetHook(func(op memfs.Op) error {
			if op.Kind == memfs.OpSync {
				time.Sleep(quickSync)
			}
			return nil
		})
		done, err := syncHere()
		must(t, err)
		wantEqual(t, "done after a quick sync", done, true)
		after := r.powerCut(seeded(1)).open()
		wantOffsets(t, after.readFrom(1), []int64{1, 2})
		after.stop()
		done, _ = syncHere()
		wantEqual(t, "done after a slow sync", done, false)
	})
}

func TestMuchDataIsSyncedThoughNobodyWaits(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRig(t, Options{ReadUnsynced: true}, LogOptions{SegmentBytes: 4 * earlySyncBytes})
		for _, want := range []bool{false, true, false} {
			commit := r.add(r.records(1, earlySyncBytes/2)...).Commit
			synctest.Wait()
			done, _ := commit.Result()
			wantEqual(t, "done", done, want)
		}
	})
}

func TestNotifyWakesAtOnceIfThereIsNoNeedToWait(t *testing.T) {
	r, woken := openRig(t, Options{}, LogOptions{}), newAlarm()
	r.put(r.records(1, 10)...).Commit.Notify(woken)
	r.NewReader(1, nil).Notify(woken)
	wantEqual(t, "wakes", len(woken), 2)
}

func TestClosingEndsAReadersWait(t *testing.T) {
	r, gone, staying := openRig(t, Options{}, LogOptions{}), newAlarm(), newAlarm()
	reader := r.NewReader(1, nil)
	reader.Notify(gone)
	reader.Close()
	r.NewReader(1, nil).Notify(staying)
	must(t, r.Close())
	wantEqual(t, "wakes of the closed reader", len(gone), 0)
	wantEqual(t, "wakes of the other", len(staying), 1)
}

func TestAppendsShareOneSyncWithinTheIntervalAndThenAllIsQuiet(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		r := openRig(t, Options{SyncInterval: time.Second}, LogOptions{})
		first := r.add(r.records(1, 10)...).Commit
		before := r.disk.Counts().Syncs
		time.Sleep(900 * time.Millisecond)
		wantEqual(t, "commit", r.add(r.records(1, 10)...).Commit, first)
		time.Sleep(100 * time.Millisecond)
		synctest.Wait()
		wantEqual(t, "syncs", r.disk.Counts().Syncs-before, 1)
		r.wantNoChange(func() {
			r.wantAll()
			time.Sleep(24 * time.Hour)
		})
		wantEqual(t, "bytes still cached", r.cachedBytes(), 0)
	})
}
