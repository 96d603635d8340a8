package faults

import (
	"bytes"
	"fmt"
	"path"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"runnel/internal/broker"
	"runnel/internal/broker/mqttstore"
	"runnel/internal/cluster/replica"
	"runnel/internal/storage/vfs"
	"runnel/test/support/memfs"
)

// mqttSample is a stopped broker with absent sessions, their backlog, retained messages and a will.
type mqttSample struct {
	machine *machine
	model   *mqttModel
	files   files
	// streams has the name of each of MQTT's by its folder.
	streams map[string]string
}

func newMQTTSample(t *testing.T) (s mqttSample) {
	synctest.Test(t, func(t *testing.T) {
		r := runningMQTTRig(t, newMQTTMachine())
		r.absent("screen", "s/#", "s/")
		r.absent("member", "$share/g/s/#", "s/")
		r.absent("rare", "s/rare", "s/rare")
		r.device("device", 1, 0)
		for i := range 6 {
			r.publish(append(readings(2, 900), retainedReading(i, 100, false))...)
		}
		s.streams = map[string]string{}
		for _, name := range mqttstore.Names {
			s.streams[r.folderOf(name)] = name
		}
		r.stop()
		s.machine, s.model, s.files = r.machine, r.model, r.files()
	})
	return s
}

func (s *mqttSample) rig(t *testing.T) *mqttRig {
	return newMQTTRig(t, s.machine.copy(), s.model.clone())
}

// spared reports whether a message is whole in one of a stream's segments, with some room around it.
func (s *mqttSample) spared(stream string, number int, hurtPath string, hurt injury) bool {
	const batchBytes = 1200
	payload := s.model.packetOf(number).Payload
	original := s.files[hurtPath]
	at := bytes.Index(original, payload)
	if s.streams[path.Dir(hurtPath)] != stream || path.Ext(hurtPath) != ".seg" || at < 0 {
		return true
	}
	from, to := max(at-batchBytes, 0), min(at+len(payload)+batchBytes, len(original))
	return len(hurt.readable) >= to && bytes.Equal(hurt.readable[from:to], original[from:to])
}

func TestDamageToMQTTsFilesIsNamedAndCostsOnlyWhatWasHit(t *testing.T) {
	t.Parallel()
	s := newMQTTSample(t)
	for _, name := range s.files.paths() {
		stream := s.streams[path.Dir(name)]
		if stream == "" {
			continue
		}
		for _, hurt := range injuriesTo(s.files[name], len(bytes.TrimRight(s.files[name], "\x00"))) {
			runInBubble(t, fmt.Sprint(stream, " ", strings.TrimLeft(path.Base(name), "0"), " ", hurt.name), func(t *testing.T) {
				r := s.rig(t)
				r.inflict(name, hurt)
				// A full disk leaves an index missing or empty.
				if path.Ext(name) != ".idx" || len(hurt.readable) > 0 {
					r.wantCheckToName(stream, name)
				}
				r.boot()
				for number := 1; number < len(r.model.messages); number++ {
					message, where := &r.model.messages[number], mqttstore.MessagesName
					if message.retain {
						where = mqttstore.RetainedName
					}
					message.optional = message.optional || !s.spared(where, number, name, hurt)
				}
				if stream == mqttstore.SessionsName && path.Ext(name) == ".seg" {
					r.startLostSessionsAgain()
				}
				r.must(r.verify())
				if path.Ext(name) == ".seg" && !slices.ContainsFunc(r.node.log.damage(), func(line logLine) bool { return line["stream"] == stream }) {
					t.Error("the log names no damage")
				}
				// Whatever is left is stored as well as before.
				r.drop("member")
				r.drop("screen")
				r.publish(readings(3, 10)...)
				r.cutPower()
				r.must(r.verify())
			})
		}
	}
}

func (r *mqttRig) wantCheckToName(stream, name string) {
	r.t.Helper()
	report, err := broker.Check(broker.CheckOptions{Dir: dataDir, FS: r.disk, Clock: r.clock})
	r.must(err)
	for _, q := range report.Queues {
		lines := q.Problems
		if path.Base(name) == "manifest" {
			lines = append(lines, q.Notes...) // its end may pass as torn
		}
		if named := slices.ContainsFunc(lines, func(line string) bool { return strings.Contains(line, name) }); named != (q.Name == stream) {
			r.t.Errorf("the check says of %s: %q", q.Name, lines)
		}
	}
}

// startLostSessionsAgain is for a damaged journal. The subscriptions that are left must have all their messages.
func (r *mqttRig) startLostSessionsAgain() {
	sessions := r.store().Sessions()
	for _, c := range r.model.clients {
		at := slices.IndexFunc(sessions, func(info mqttstore.SessionInfo) bool { return info.ClientID == c.id })
		c.known, c.subscribed = at >= 0, at >= 0 && len(sessions[at].Subscriptions) > 0
		if c.filter != "" && !c.subscribed {
			r.model.audiences[c.audience].from = len(r.model.messages)
		}
		r.model.messages[c.will].optional = true
	}
	// The end of a message's exchange may be lost, and its ID then seems to be in use.
	r.must(r.store().DeleteSession(r.reopened("sensor")))
}

// reopened has a client's session exist, and the client expect it to go.
func (r *mqttRig) reopened(id string) string {
	r.connect(id)
	r.settle()
	r.model.client(id).known = false
	return id
}

func TestASharedSubscriptionOutlivesDamageToItsRecord(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		const filter = "$share/g/s/#"
		r.absent("first", filter, "s/")
		r.publish(readings(3, 10)...)
		r.absent("second", filter, "s/")
		journal := r.folderOf(mqttstore.SessionsName)
		r.stop()
		for name, contents := range r.files() {
			// As the key of a record, the filter comes just before the change that begins a group.
			if path.Dir(name) == journal && path.Ext(name) == ".seg" {
				r.writeFile(name, bytes.ReplaceAll(contents, []byte(filter+"\x01"), []byte(filter+"\xff")))
			}
		}
		r.boot()
		if len(r.node.log.damage()) == 0 {
			r.t.Fatal("nothing was damaged")
		}
		r.publish(readings(3, 10)...)
		r.cutPower()
		r.must(r.verify())
	})
}

func TestABackupHasMQTTsStateThoughItIsRewrittenMeanwhile(t *testing.T) {
	mqttScenario(t, func(r *mqttRig) {
		r.holdLittle()
		r.send("sensor", retainedReading(0, 10, false), retainedReading(1, 10, false))
		r.device("device", 2, 0)
		r.settle()
		r.publish(mqttMessage{topic: "s/rare", qos: 1, bytes: 70 << 10})
		promised := r.model.clone()
		var archive bytes.Buffer
		// The backup is written as its buffer fills, so only large messages make it pause within a round.
		r.must(replica.WriteBackup(r.t.Context(), r.node.broker, writerFunc(func(data []byte) (int, error) {
			for range 4 {
				r.send("sensor", readings(4, 1000)...)
				r.wait(time.Second)
			}
			r.send("sensor", mqttMessage{topic: "s/rare", qos: 1, bytes: 70 << 10})
			// Its will makes the journal long enough for a checkpoint.
			long := strings.Repeat("d", 20<<10)
			r.device(long, 1, 0)
			r.settle()
			r.disconnect(long)
			r.wait(time.Second)
			return archive.Write(data)
		})))
		later := r.model.messages[len(promised.messages):]
		r.stop()
		for _, message := range later {
			message.optional, message.qos = true, 1 // the clients are those of the start, and may see it again
			promised.add(message)
		}
		r.disk, r.model = memfs.New(), promised
		r.must(vfs.EnsureDir(r.disk, dataDir))
		_, err := replica.ReadBackup(&archive, r.disk, dataDir, func(_, _ int64) {})
		r.must(err)
		r.wantSound()
		r.boot()
		r.must(r.verify())
	})
}
