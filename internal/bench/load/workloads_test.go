package load

import (
	"context"
	"encoding/binary"
	"errors"
	"os"
	"runtime"
	"slices"
	"strings"
	"testing"
	"time"

	"runnel/amqp"
	"runnel/test/support/testenv"
)

func wantFailure(t *testing.T, err error, text string) {
	t.Helper()
	if err == nil || !strings.Contains(err.Error(), text) {
		t.Errorf("error = %v, want one that mentions %q", err, text)
	}
}

func TestEveryWorkloadRunsAndCleansUp(t *testing.T) {
	for _, w := range workloads {
		t.Run(w.Name, func(t *testing.T) {
			t.Parallel()
			if w.Needs != "" && w.Needs != NeedsPID || w.Name == "ordinary" || w.overMQTT || strings.HasPrefix(w.Name, "fanout") || strings.Contains(w.Name, "varied") {
				t.Skip("it needs a real broker, which the command's tests have")
			}
			target := (&fakeBroker{firstOffset: 1}).start(t)
			if runtime.GOOS == "linux" {
				target.PID = os.Getpid()
			} else if w.Needs == NeedsPID {
				testenv.Unavailable(t, "measuring a process needs Linux")
			}
			if _, err := os.Stat("/proc/self/io"); err != nil && w.Name == "trickle" {
				testenv.Unavailable(t, "this kernel does not count a process's writes")
			}
			result, err := Run(t.Context(), target, w.Name, max(w.Count/200, 1))
			if err != nil {
				t.Fatal(err)
			}
			if len(result.Metrics) == 0 || (w.Name != "idle" && (result.Operations == 0 || result.Elapsed == 0)) {
				t.Errorf("result = %+v", result)
			}
		})
	}
}

func TestConsumersAcknowledgeAsStated(t *testing.T) {
	for workload, want := range map[string][]amqp.BasicAck{
		"replay-16":  {{DeliveryTag: 500, Multiple: true}, {DeliveryTag: 1000, Multiple: true}, {DeliveryTag: 1003, Multiple: true}},
		"prefetch-1": {{DeliveryTag: 1}, {DeliveryTag: 2}, {DeliveryTag: 3}},
	} {
		b := &fakeBroker{}
		_, err := Run(t.Context(), b.start(t), workload, int(want[2].DeliveryTag))
		b.mu.Lock()
		if err != nil || !slices.Equal(b.acks, want) {
			t.Errorf("%s: acknowledged %v, %v", workload, b.acks, err)
		}
		b.mu.Unlock()
	}
}

func TestPublishersStopAtTheWindow(t *testing.T) {
	for workload, window := range map[string]uint64{"publish-16": 10_000, "publish-64k": 128} {
		ctx, cancel := context.WithCancel(t.Context())
		var seen uint64
		b := &fakeBroker{onPublish: func(_ *fakeConn, tag uint64) bool {
			seen = tag
			if tag == window {
				// An overrun would already be on its way.
				time.AfterFunc(100*time.Millisecond, cancel)
			}
			return false
		}}
		_, err := Run(ctx, b.start(t), workload, 2*int(window))
		b.mu.Lock()
		if !errors.Is(err, context.Canceled) || seen != window {
			t.Errorf("%s: %d unconfirmed messages, %v", workload, seen, err)
		}
		b.mu.Unlock()
		cancel()
	}
}

func TestWrongMessagesFailTheRun(t *testing.T) {
	drop := func([]byte) [][]byte { return nil }
	repeat := func(body []byte) [][]byte { return [][]byte{body, body} }
	cut := func(body []byte) [][]byte { return [][]byte{body[:len(body)-1]} }
	flip := func(at int) func([]byte) [][]byte {
		return func(body []byte) [][]byte {
			body[at] ^= 1
			return [][]byte{body}
		}
	}
	for _, c := range []struct {
		name, workload string
		count          int
		number         uint64
		damage         func([]byte) [][]byte
		text           string
	}{
		{"lost", "replay-16", 100, 7, drop, "expected message 7, got 8"},
		{"repeated", "classic-16", 100, 7, repeat, "expected message 8, got 7"},
		{"cut", "replay-1k", 100, 7, cut, "1023 bytes instead of 1024"},
		{"stamp", "replay-16", 100, 7, flip(12), "damaged stamp"},
		{"last byte", "replay-64k", 10, 7, flip(65535), "message 7 has a damaged body"},
		{"middle", "replay-64k", 10, 7, flip(30000), "message 7 has a damaged body"},
		{"match lost", "replay-filtered", 20_000, 10_000, drop, "expected message 10000"},
		{"stored twice", "publish-16", 100, 7, repeat, "expected message 8, got 7"},
		{"stored damaged", "publish-1k", 100, 7, flip(500), "message 7 has a damaged body"},
		{"one of many damaged", "publish-x100", 300, 2, flip(100), "message 2 has a damaged body"},
		{"shared, damaged", "publish-x100-shared", 300, 2, flip(100), "message 2 has a damaged body"},
		{"shared, lost", "publish-x100-shared", 300, 2, drop, "expected a publisher's message 2, got 3"},
	} {
		t.Run(c.name, func(t *testing.T) {
			b := &fakeBroker{onStore: func(body []byte) [][]byte {
				if binary.BigEndian.Uint64(body) == c.number {
					return c.damage(body)
				}
				return [][]byte{body}
			}}
			_, err := Run(t.Context(), b.start(t), c.workload, c.count)
			wantFailure(t, err, c.text)
		})
	}
}

func TestAPublishersFailureIsExplained(t *testing.T) {
	for text, notice := range map[string]amqp.Method{
		"could not store publish 3":            &amqp.BasicNack{DeliveryTag: 3},
		"closed by the broker: 506 disk full":  &amqp.ConnectionClose{Code: amqp.ResourceError, Text: "disk full"},
		"confirmed publish 9 of only 3":        &amqp.BasicAck{DeliveryTag: 9},
		"blocked the connection for 1s: alarm": &amqp.ConnectionBlocked{Reason: "alarm"},
		"the broker sent nothing for 1s":       &amqp.ConnectionUnblocked{},
	} {
		t.Run(text, func(t *testing.T) {
			t.Parallel()
			target := (&fakeBroker{onPublish: func(c *fakeConn, tag uint64) bool {
				if tag == 3 {
					c.send(channel, notice)
				}
				return tag < 3
			}}).start(t)
			target.Timeout = time.Second
			_, err := Run(t.Context(), target, "publish-16", 3)
			wantFailure(t, err, "after 2 of 3 confirms")
			wantFailure(t, err, text)
			if errors.Is(err, errRefused) {
				t.Error("a failure passes for a refusal")
			}
		})
	}
}

func TestMissingFeaturesAreRefusals(t *testing.T) {
	target := (&fakeBroker{noClassic: true, noTracking: true}).start(t)
	for workload, text := range map[string]string{"classic-16": "streams only", "replay-16-tracked": "does not track"} {
		_, err := Run(t.Context(), target, workload, 10)
		wantFailure(t, err, text)
		if !errors.Is(err, errRefused) {
			t.Errorf("%s: %v is not a refusal", workload, err)
		}
	}
}

func TestFalsePositivesAreCounted(t *testing.T) {
	result, err := Run(t.Context(), (&fakeBroker{noFiltering: true}).start(t), "replay-filtered", 10_000)
	if err != nil || !slices.Contains(result.Metrics, Metric{"false_positives", "msg", 9999}) {
		t.Errorf("got %+v, %v", result, err)
	}
}

func TestConfirmsMayArriveInAnyOrder(t *testing.T) {
	var set confirmSet
	for _, step := range []struct {
		tag      uint64
		multiple bool
		upTo     uint64
	}{{2, false, 0}, {1, false, 2}, {1, false, 2}, {4, false, 2}, {7, false, 2}, {9, false, 2}, {6, true, 7}, {20, true, 20}} {
		set.add(step.tag, step.multiple)
		if set.upTo != step.upTo {
			t.Fatalf("after %+v: confirmed up to %d", step, set.upTo)
		}
	}
	if len(set.early) != 0 {
		t.Errorf("still holds %v", set.early)
	}
}

func TestSelectKeepsTheRunningOrder(t *testing.T) {
	chosen, err := Select([]string{"seek", "prefetch-*", "seek"})
	var names []string
	for _, w := range chosen {
		names = append(names, w.Name)
	}
	if err != nil || !slices.Equal(names, []string{"seek", "prefetch-1", "prefetch-10"}) {
		t.Errorf("got %v, %v", names, err)
	}
	_, err = Select([]string{"seek", "sek"})
	wantFailure(t, err, `"sek"`)
}
