package load

import (
	"slices"
	"time"

	"runnel/internal/bench/box"
)

const megabyte = 1_000_000

var reading = shape{bodyBytes: 50}

// fanOut is a publisher to an exchange, and the classic queues that are bound to that.
type fanOut struct {
	*publisher
	queues []string
}

func (r *round) newFanOut(queues int) (f fanOut) {
	through := reading
	through.exchange = r.newExchange("fanout")
	for i := range queues {
		f.queues = append(f.queues, r.newQueue(nil))
		r.bind(f.queues[i], through.exchange, "")
	}
	f.publisher = r.newPublisher("", through)
	return f
}

// readBackAll is readBack for every queue of a fan-out.
func (r *round) readBackAll(f fanOut) {
	const maxConsumers = 25
	var tasks []func()
	for queues := range slices.Chunk(f.queues, len(f.queues)/maxConsumers+1) {
		c := r.newConsumer("", reading, classicInBulk)
		tasks = append(tasks, func() {
			for _, queue := range queues {
				c.queue = queue
				c.readAll(int(f.sent))
				c.stop()
			}
		})
	}
	r.untimed(tasks...)
}

func fanOutFirst(r *round) {
	var f fanOut
	r.untimed(func() { f = r.newFanOut(r.count) })
	r.report("time", "ms", milliseconds(r.timed(r.count, f.publishConfirmed)))
	r.readBackAll(f)
}

// fanOutTrickle sends 20 messages a second, and for 1,000 queues goes on for a minute.
// A broker that cannot keep up gets fewer.
func fanOutTrickle(r *round) {
	const pause, timePerQueue = time.Second / 20, time.Minute / 1000
	var f fanOut
	r.untimed(func() {
		f = r.newFanOut(r.count)
		f.publishConfirmed()
	})
	var messages int
	r.measureWrites(1000, "kB/msg", func() int {
		for start := time.Now(); messages == 0 || time.Since(start) < time.Duration(r.count)*timePerQueue; messages++ {
			r.sleep(time.Until(start.Add(time.Duration(messages) * pause)))
			f.publishConfirmed()
		}
		return messages
	})
	r.report("rate", "msg/s", float64(messages)/r.result.Elapsed.Seconds())
	r.readBackAll(f)
}

// fanOutBesideWriter shows whether a confirm waits for what others have written to the disk.
func fanOutBesideWriter(r *round) {
	const queues = 16
	if r.broker.dir == "" {
		r.Check(skipError("needs a folder to write in"))
	}
	r.report("time", "ms", milliseconds(r.confirmBesideWriter(queues)))
	r.report("one_queue", "ms", milliseconds(r.confirmBesideWriter(1)))
}

func (r *round) confirmBesideWriter(queues int) time.Duration {
	f := r.newFanOut(queues)
	f.publishConfirmed() // A broker may make a queue's files for its first message.
	file := box.NewFile(r.Group, r.broker.dir)
	defer file.Close()
	r.untimed(func() {
		data := box.Noise(megabyte)
		for i := range int64(r.count) {
			_, err := file.WriteAt(data, i*megabyte)
			r.Check(err)
		}
	})
	elapsed := r.timed(r.count, f.publishConfirmed)
	r.readBackAll(f)
	return elapsed
}
