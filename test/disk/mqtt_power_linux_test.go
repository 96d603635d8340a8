package disk

import (
	"testing"

	mq "runnel/test/support/mqtttest"
)

const withMQTT = "RUNNEL_MQTT_ADDR=127.0.0.1:0"

func (box *poweredBox) mqtt(id string) mq.Options {
	return mq.Options{Addr: box.MQTTAddr, Version: mq.V5, ID: id, User: "guest", Password: "guest"}
}

func (box *poweredBox) mqttSession() *mq.Client {
	box.T.Helper()
	return box.mqtt("").Persistent("away").Connect(box.T)
}

// The power goes straight after each promise, so that no later sync covers for it.
func TestEachMQTTPromiseSurvivesAPowerCut(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, withMQTT)
	cut := func() {
		box.cutPower()
		box.boot()
	}
	box.mqttSession()
	cut()
	box.mqttSession().ExpectPresent(true).Subscribe("ended", 1).Subscribe("a", 1)
	cut()
	box.mqttSession().Unsubscribe("ended")
	cut()
	box.mqtt("sensor").Connect(t).Put("ended", 1, "unwanted").Put("a", 1, mq.Numbers(1, 100))
	cut()
	box.mqtt("sensor").Connect(t).Retain("b/cleared", "old").Retain("b/kept", "retained")
	cut()
	box.mqtt("sensor").Connect(t).Retain("b/cleared", "")
	cut()
	box.mqtt("sensor").WithWill("a", "will").Connect(t)
	cut()
	c := box.mqttSession()
	c.Expect(mq.Numbers(1, 100) + "will")
	c.Subscribe("b/+", 1).Expect("retained")
	c.ExpectNoMore()
	box.mqtt("away").Connect(t)
	cut()
	box.mqttSession().ExpectPresent(false)
}

func TestQoS2IsExactlyOnceThroughPowerCuts(t *testing.T) {
	t.Parallel()
	box := startPoweredBox(t, withMQTT)
	traffic := mq.NewExactlyOnce(t, box.mqtt(""), 1)
	for range 8 {
		traffic.Run(box.mqtt(""))
		box.cutPower()
		traffic.Cut()
		box.boot()
	}
	traffic.Finish(box.mqtt(""))
}
