//go:build clients

package clients

import (
	"crypto/rand"
	"fmt"
	"testing"

	"runnel/test/harness"
)

// runJob runs a script against a broker of its own.
func runJob(t *testing.T, program string, args ...string) {
	t.Helper()
	// A peer outlives the job, so no name may be used twice.
	runJobAt(t, startBroker(t), "job-"+rand.Text(), program, args...)
}

func runJobAt(t *testing.T, url, name, program string, args ...string) {
	t.Helper()
	cmd := command(t, program, args...)
	cmd.Env = append(cmd.Env, "AMQP_URL="+url, "JOB_NAME="+name, "TMPDIR="+t.TempDir())
	run(t, cmd)
}

// jobs names a library's scripts.
type jobs struct{ queue, stream, numbers string }

// jobsLike puts each job's name in a pattern.
func jobsLike(pattern string) jobs {
	return jobs{fmt.Sprintf(pattern, "queue"), fmt.Sprintf(pattern, "stream"), fmt.Sprintf(pattern, "numbers")}
}

// runJobs runs each script as the last argument of program.
func runJobs(t *testing.T, scripts jobs, program string, args ...string) {
	t.Run("queue", func(t *testing.T) {
		runJob(t, program, append(args, scripts.queue)...)
	})
	t.Run("stream", func(t *testing.T) {
		harness.SkipOnPeer(t, "offsets, tracking and filters differ between brokers")
		runJob(t, program, append(args, scripts.stream)...)
	})
	t.Run("numbers", func(t *testing.T) {
		harness.SkipOnPeer(t, "RabbitMQ passes on types that a library cannot read")
		url := startBroker(t)
		publishNumbers(t, url, "numbers")
		runJobAt(t, url, "numbers", program, append(args, scripts.numbers)...)
	})
}

func TestPika(t *testing.T) {
	t.Parallel()
	requirePython(t, "pika")
	runJobs(t, jobsLike("pika/%s_job.py"), debianPython)
}

func TestAioPika(t *testing.T) {
	t.Parallel()
	requirePython(t, "aio_pika")
	runJobs(t, jobsLike("aio-pika/%s_job.py"), debianPython)
	t.Run("channels", func(t *testing.T) {
		runJob(t, debianPython, "aio-pika/channels_job.py")
	})
}

func TestPyAMQP(t *testing.T) {
	t.Parallel()
	requirePython(t, "amqp")
	runJobs(t, jobsLike("py-amqp/%s_job.py"), debianPython)
}

func TestAmqplib(t *testing.T) {
	t.Parallel()
	requireNode(t, "amqplib")
	runJobs(t, jobsLike("node/amqplib_%s_job.mjs"), "node")
}

// Older versions of amqplib ask for this frame size by default.
func TestAmqplibWithFrameMax4096(t *testing.T) {
	t.Parallel()
	harness.SkipOnPeer(t, "RabbitMQ refuses a frame_max below 8192")
	requireNode(t, "amqplib")
	runJobs(t, jobsLike("node/amqplib_%s_job.mjs"), "env", "FRAME_MAX=4096", "node")
}

func TestCloudAMQPClient(t *testing.T) {
	t.Parallel()
	requireNode(t, "@cloudamqp/amqp-client")
	runJobs(t, jobsLike("node/cloudamqp_%s_job.mjs"), "node")
}

func TestBunny(t *testing.T) {
	t.Parallel()
	requireBunny(t)
	runJobs(t, jobsLike("bunny/%s_job.rb"), debianRuby)
}

func TestJavaClient(t *testing.T) {
	t.Parallel()
	requireJavaClient(t)
	classes := t.TempDir()
	run(t, command(t, "javac", "-cp", javaLibraries, "-d", classes, "java/Job.java", "java/QueueJob.java", "java/StreamJob.java", "java/NumbersJob.java"))
	runJobs(t, jobs{"QueueJob", "StreamJob", "NumbersJob"}, "java", "-cp", javaLibraries+":"+classes)
}

func TestAMQPTools(t *testing.T) {
	t.Parallel()
	requireAMQPTools(t)
	runJob(t, "bash", "amqp-tools/queue_job.sh")
}

func TestCeleryWorkers(t *testing.T) {
	t.Parallel()
	requirePython(t, "celery")
	runJob(t, debianPython, "celery/worker_job.py")
}

func TestCeleryRetryChain(t *testing.T) {
	t.Parallel()
	runJob(t, requireCelery55(t), "celery/retry_job.py")
}

// Celery picks its kind of prefetch from the broker's product name, and only
// asks RabbitMQ for this one.
func TestKombuWithGlobalPrefetch(t *testing.T) {
	t.Parallel()
	requirePython(t, "kombu")
	runJob(t, debianPython, "celery/global_prefetch_job.py")
}
