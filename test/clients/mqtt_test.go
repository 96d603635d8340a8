//go:build clients

package clients

import (
	"fmt"
	"net"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"runnel/test/harness"
	"runnel/test/support/etcdtest"
	mq "runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

const withMQTT = "RUNNEL_MQTT_ADDR=127.0.0.1:0"

func asGuest(addr, id string) mq.Options {
	return mq.Options{Addr: addr, Version: mq.V5, ID: id, User: "guest", Password: "guest"}
}

func portOf(t *testing.T, addr string) string {
	t.Helper()
	_, port, err := net.SplitHostPort(addr)
	must(t, err)
	return port
}

// runMQTTJob runs a script once for each protocol level, against a broker with the stream "log".
func runMQTTJob(t *testing.T, program, script string) {
	for _, v := range []mq.Version{mq.V31, mq.V311, mq.V5} {
		t.Run(v.String(), func(t *testing.T) {
			b := harness.NewTLSBroker(t, withMQTT, "RUNNEL_MQTT_TLS_ADDR=127.0.0.1:0").Started()
			must(t, b.DeclareStream(t, "log", nil).Client().QueueBind("log", "meter.#", "amq.topic", false, nil))
			cmd := command(t, program, script)
			cmd.Env = append(cmd.Env, fmt.Sprintf("MQTT_LEVEL=%d", v), "MQTT_PORT="+portOf(t, b.MQTTAddr),
				"MQTTS_PORT="+portOf(t, b.MQTTSAddr), "MQTT_CA_FILE="+filepath.Join(b.Dir, "ca"), "TMPDIR="+t.TempDir())
			run(t, cmd)
		})
	}
}

func TestMosquittoPubAndSub(t *testing.T) {
	t.Parallel()
	require(t, "mosquitto_pub", "apt-get install mosquitto-clients", "sh", "-c", "command -v mosquitto_pub")
	runMQTTJob(t, "bash", "mosquitto/tools_job.sh")
}

func TestPahoForPython(t *testing.T) {
	t.Parallel()
	require(t, "Paho", "apt-get install python3-paho-mqtt", debianPython, "-c", "from paho.mqtt import __version__; print(__version__)")
	runMQTTJob(t, debianPython, "paho/mqtt_job.py")
}

func TestMQTTJS(t *testing.T) {
	t.Parallel()
	requireNode(t, "mqtt")
	runMQTTJob(t, "node", "node/mqttjs_job.mjs")
}

// requireMosquitto returns a path in the folder that has Mosquitto's broker and tests.
func requireMosquitto(t *testing.T, name string) string {
	t.Helper()
	cache, err := os.UserCacheDir()
	must(t, err)
	tools := filepath.Join(cache, "runnel")
	path := filepath.Join(tools, "mosquitto", name)
	require(t, "Mosquitto", "bash .ci/install "+tools, "realpath", "-e", path)
	return path
}

func TestMosquittoBridge(t *testing.T) {
	t.Parallel()
	mosquitto := requireMosquitto(t, "usr/sbin/mosquitto")
	for _, protocol := range []string{"mqttv31", "mqttv311", "mqttv50"} {
		harness.Parallel(t, protocol, func(t *testing.T) {
			// The bridge must find the broker again after a kill.
			b := harness.StartBroker(t, "RUNNEL_MQTT_ADDR="+etcdtest.FreeAddr(t))
			here := asGuest(b.MQTTAddr, "here").Persistent("here")
			near := here.Connect(t).Retain("down/setting", "retained").Subscribe("up/#", 2).Subscribe("both/#", 2).Subscribe("state", 1)

			there := asGuest(etcdtest.FreeAddr(t), "there")
			host, port, _ := strings.Cut(there.Addr, ":")
			config := harness.WriteTemporary(t, fmt.Sprintf(bridgeConfig, port, host, b.MQTTAddr, protocol))
			bridge := harness.StartProcess(t, command(t, mosquitto, "-c", config))
			near.Expect("1")
			far := there.Connect(t).Subscribe("down/#", 2).Subscribe("both/#", 2)
			far.Expect("retained")

			for qos := range byte(3) {
				numbers := mq.Numbers(1, 15)
				far.Put("up/a", qos, numbers)
				harness.ExpectEqual(t, "the QoS upwards", near.Expect(numbers).QoS, qos)
				near.Put("down/a", qos, numbers)
				harness.ExpectEqual(t, "the QoS downwards", far.Expect(numbers).QoS, qos)
			}
			for _, c := range []*mq.Client{near, far, near} { // an echo would come between them
				c.Put("both/a", 2, "once")
				near.Expect("once")
				far.Expect("once")
			}
			near.Retain("down/setting", "changed").ExpectNoMore().Disconnect()
			far.Expect("changed")
			asGuest(there.Addr, "late").Connect(t).Subscribe("down/setting", 1).Expect("changed")

			b.Kill()
			far.Put("up/a", 2, "meanwhile")
			b.Start()
			near = here.Connect(t)
			for m := near.Next(); m.Payload != "meanwhile"; m = near.Next() {
				if m.Topic != "state" && !m.Duplicate {
					t.Fatalf("got %+v", m)
				}
			}
			must(t, bridge.Cmd.Process.Kill())
			testenv.Eventually(t, "the bridge's will", func() bool {
				return asGuest(b.MQTTAddr, "checker").Connect(t).Subscribe("state", 0).Next().Payload == "0"
			})
		})
	}
}

// As root, Mosquitto would change its user, and so outlive the test if that died.
const bridgeConfig = `user root
listener %s %s
allow_anonymous true
set_tcp_nodelay true

connection runnel
address %s
bridge_protocol_version %s
remote_username guest
remote_password guest
restart_timeout 1
notification_topic state
topic up/# out 2
topic down/# in 2
topic both/# both 2
`
