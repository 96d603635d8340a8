package uplink

import (
	"fmt"
	"math"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strconv"
	"strings"
	"syscall"
	"testing"
	"time"

	"github.com/rabbitmq/amqp091-go"

	"runnel/test/harness"
	"runnel/test/support/testenv"
)

// uplinkRabbit is a RabbitMQ node with a folder, an epmd and loopback ports of its own.
type uplinkRabbit struct {
	harness.Broker
	program, epmdPort string
	epmd              *harness.Process
}

// uplinkFreePorts picks ports below the range that the kernel hands to other
// tests, so that they stay free while RabbitMQ restarts.
func uplinkFreePorts(t *testing.T, count int) (ports []string) {
	t.Helper()
	for port := 20000 + os.Getpid()%1000*10; len(ports) < count && port < 32768; port++ {
		if listener, err := net.Listen("tcp", "127.0.0.1:"+strconv.Itoa(port)); err == nil {
			listener.Close()
			ports = append(ports, strconv.Itoa(port))
		}
	}
	if len(ports) < count {
		t.Fatal("no ports are free")
	}
	return ports
}

func startUplinkRabbit(t *testing.T) *uplinkRabbit {
	t.Helper()
	r := &uplinkRabbit{program: testenv.Program(t, "rabbitmq-server")}
	dir, ports := t.TempDir(), uplinkFreePorts(t, 3)
	r.T, r.AMQPAddr, r.epmdPort = t, "127.0.0.1:"+ports[0], ports[1]
	for name, text := range map[string]string{
		"rabbitmq.conf": fmt.Sprintf("listeners.tcp.1 = %s\ndistribution.listener.interface = 127.0.0.1\nlog.console = true\nlog.file = false\n", r.AMQPAddr),
		"plugins":       "[].\n",
		"env.conf":      "",
	} {
		must(t, os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600))
	}
	r.Env = []string{
		"PATH=" + os.Getenv("PATH"), "HOME=" + dir, "LANG=C.UTF-8",
		"ERL_EPMD_ADDRESS=127.0.0.1", "ERL_EPMD_PORT=" + ports[1], "RABBITMQ_DIST_PORT=" + ports[2],
		"ERL_AFLAGS=-start_epmd false -kernel inet_dist_use_interface {127,0,0,1}", "ERL_CRASH_DUMP_SECONDS=0",
		"RABBITMQ_NODENAME=uplink@localhost", "RABBITMQ_MNESIA_BASE=" + dir, "RABBITMQ_LOG_BASE=" + dir,
		"RABBITMQ_CONFIG_FILE=" + filepath.Join(dir, "rabbitmq.conf"), "RABBITMQ_CONF_ENV_FILE=" + filepath.Join(dir, "env.conf"),
		"RABBITMQ_ENABLED_PLUGINS_FILE=" + filepath.Join(dir, "plugins"),
		"RUNNING_UNDER_SYSTEMD=true", // the script then becomes the server, so that a kill reaches it
	}
	r.boot()
	return r
}

func (r *uplinkRabbit) boot() {
	r.T.Helper()
	r.epmd = harness.StartProcess(r.T, exec.Command(testenv.Program(r.T, "epmd"), "-address", "127.0.0.1", "-port", r.epmdPort))
	eventually(r.T, "epmd to listen", func() bool {
		socket, err := net.Dial("tcp", "127.0.0.1:"+r.epmdPort)
		return err == nil && socket.Close() == nil
	})
	cmd := exec.Command(r.program)
	cmd.Env = r.Env
	r.Process = harness.StartProcess(r.T, cmd)
	for deadline := time.Now().Add(4 * testenv.Patience); !strings.Contains(r.Text(), "Server startup complete"); time.Sleep(50 * time.Millisecond) {
		if !r.Running() || time.Now().After(deadline) {
			r.T.Fatal("RabbitMQ did not start")
		}
	}
}

func (r *uplinkRabbit) crash() {
	r.T.Helper()
	for _, p := range []*harness.Process{r.Process, r.epmd} {
		p.Signal(r.T, syscall.SIGKILL)
		p.AwaitExit(r.T)
	}
}

// Not parallel: on busy cores, RabbitMQ takes minutes to start.
func TestUplinkToRabbitMQ(t *testing.T) {
	rabbit := startUplinkRabbit(t)
	declare := func(t *testing.T, args table) *harness.Client {
		c := rabbit.Connect(t)
		_, err := c.QueueDelete(harness.UplinkQueue, false, false, false)
		must(t, err)
		_, err = c.QueueDeclare(harness.UplinkQueue, true, false, false, false, args)
		must(t, err)
		return c
	}

	t.Run("publish and tail", func(t *testing.T) { expectCommandsOnRabbitMQ(t, &rabbit.Broker) })

	t.Run("pulling", func(t *testing.T) { expectPullsFrom(t, &rabbit.Broker, declare) })

	t.Run("unroutable messages are held", func(t *testing.T) {
		c := declare(t, nil)
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", rabbit.AMQPAddr)+"exchange = 'sites'")
		source := edge.DeclareStream(t, harness.UplinkQueue, nil)
		source.Publish(100)
		edge.AwaitLine(t, "uplink is held", "offset 1,", "NOT_FOUND")
		must(t, c.ExchangeDeclare("sites", "fanout", true, false, false, false, nil))
		edge.AwaitLine(t, "uplink is held", "offset 1,", "NO_ROUTE")
		must(t, c.QueueBind(harness.UplinkQueue, "", "sites", false, nil))
		expectUplinkExactlyOnce(t, &rabbit.Broker, 100)
	})

	t.Run("messages that are refused for good become dead letters", func(t *testing.T) {
		c := declare(t, nil)
		must(t, c.QueueBind(harness.UplinkQueue, "bound", "amq.direct", false, nil))
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", rabbit.AMQPAddr)+"dead_letter = 'dead'")
		dead, local := edge.DeclareStream(t, "dead", nil), edge.DeclareStream(t, harness.UplinkQueue, nil).Client()
		must(t, local.ExchangeDeclare("only-here", "direct", true, false, false, false, nil))
		for i, route := range [][2]string{{"amq.direct", "unbound"}, {"only-here", "bound"}, {"amq.direct", "bound"}} {
			must(t, local.QueueBind(harness.UplinkQueue, route[1], route[0], false, nil))
			must(t, local.Publish(route[0], route[1], false, false, harness.Numbered(message{}, i/2)))
		}
		expectUplinkExactlyOnce(t, &rabbit.Broker, 1)
		dead.AwaitCount(2, 2)
	})

	t.Run("nacked messages are held", func(t *testing.T) {
		declare(t, table{"x-max-length": 1, "x-overflow": "reject-publish"})
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", rabbit.AMQPAddr))
		source := edge.DeclareStream(t, harness.UplinkQueue, nil)
		source.Publish(2)
		edge.AwaitLine(t, "uplink is held", "offset 2,", "nacked")
		expectUplinkExactlyOnce(t, &rabbit.Broker, 2)
	})

	t.Run("headers that RabbitMQ cannot take arrive as text", func(t *testing.T) {
		c := declare(t, harness.StreamArgs(nil))
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", rabbit.AMQPAddr))
		edge.DeclareStream(t, harness.UplinkQueue, nil).Send(message{Headers: table{
			"reading": math.NaN(), "price": amqp091.Decimal{Scale: 2, Value: -310}, "x-stream-filter-value": 7, "plain": 0.5,
		}})
		must(t, c.Qos(1, 0, false))
		deliveries, err := c.Consume(harness.UplinkQueue, "", false, false, false, false, table{"x-stream-offset": "first"})
		must(t, err)
		got := testenv.Receive(t, "the message", deliveries).Headers
		for name, want := range (table{"reading": "NaN", "price": "-3.10", "x-stream-filter-value": "7", "plain": 0.5}) {
			if got[name] != want {
				t.Errorf("%s is %#v, want %#v", name, got[name], want)
			}
		}
	})

	t.Run("a message that closes the link is held", func(t *testing.T) {
		declare(t, harness.StreamArgs(nil))
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", rabbit.AMQPAddr))
		// A RabbitMQ stream takes the body of this type for AMQP 1.0.
		edge.DeclareStream(t, harness.UplinkQueue, nil).Send(message{}, message{}, message{Type: "amqp-1.0", Body: []byte("text")}, message{})
		edge.AwaitLine(t, "uplink is held", "offset 3,", "close the connection")
	})

	t.Run("nothing is lost through every fault", func(t *testing.T) {
		declare(t, table{"x-queue-type": "classic"})
		relay := testenv.NewRelay(t, rabbit.AMQPAddr)
		edge := harness.StartUplinkEdge(t, harness.UplinkConfig("centre", relay.Addr()))
		ordeal := uplinkOrdeal{
			source: edge.DeclareStream(t, harness.UplinkQueue, nil), relay: relay, far: &rabbit.Broker,
			killFar: rabbit.crash, reviveFar: rabbit.boot,
		}
		t.Logf("%d messages arrived twice", expectUplinkOrder(t, ordeal.run(t)))
	})
}
