//go:build clients

package clients

import (
	"crypto/rand"
	"testing"
)

// runJob runs a script against a broker of its own.
func runJob(t *testing.T, program string, args ...string) {
	t.Helper()
	cmd := command(t, program, args...)
	// A peer outlives the job, so no name may be used twice.
	cmd.Env = append(cmd.Env, "AMQP_URL="+startBroker(t), "JOB_NAME=job-"+rand.Text(), "TMPDIR="+t.TempDir())
	run(t, cmd)
}

// runJobs runs a library's two scripts, each as the last argument of program.
func runJobs(t *testing.T, queueJob, streamJob, program string, args ...string) {
	t.Run("queue", func(t *testing.T) {
		runJob(t, program, append(args, queueJob)...)
	})
	t.Run("stream", func(t *testing.T) {
		skipOnPeer(t, "offsets, tracking and filters differ between brokers")
		runJob(t, program, append(args, streamJob)...)
	})
}

func TestPika(t *testing.T) {
	t.Parallel()
	requirePython(t, "pika")
	runJobs(t, "pika/queue_job.py", "pika/stream_job.py", debianPython)
}

func TestAmqplib(t *testing.T) {
	t.Parallel()
	requireNode(t, "amqplib")
	runJobs(t, "node/amqplib_queue_job.mjs", "node/amqplib_stream_job.mjs", "node")
}

// Older versions of amqplib ask for this frame size by default.
func TestAmqplibWithFrameMax4096(t *testing.T) {
	t.Parallel()
	skipOnPeer(t, "RabbitMQ refuses a frame_max below 8192")
	requireNode(t, "amqplib")
	runJobs(t, "node/amqplib_queue_job.mjs", "node/amqplib_stream_job.mjs", "env", "FRAME_MAX=4096", "node")
}

func TestCloudAMQPClient(t *testing.T) {
	t.Parallel()
	requireNode(t, "@cloudamqp/amqp-client")
	runJobs(t, "node/cloudamqp_queue_job.mjs", "node/cloudamqp_stream_job.mjs", "node")
}

func TestBunny(t *testing.T) {
	t.Parallel()
	requireBunny(t)
	runJobs(t, "bunny/queue_job.rb", "bunny/stream_job.rb", debianRuby)
}

func TestJavaClient(t *testing.T) {
	t.Parallel()
	requireJavaClient(t)
	classes := t.TempDir()
	run(t, command(t, "javac", "-cp", javaLibraries, "-d", classes, "java/Job.java", "java/QueueJob.java", "java/StreamJob.java"))
	runJobs(t, "QueueJob", "StreamJob", "java", "-cp", javaLibraries+":"+classes)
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

// Celery picks its kind of prefetch from the broker's product name, and only
// asks RabbitMQ for this one.
func TestKombuWithGlobalPrefetch(t *testing.T) {
	t.Parallel()
	requirePython(t, "kombu")
	runJob(t, debianPython, "celery/global_prefetch_job.py")
}
