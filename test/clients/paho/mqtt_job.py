"""Paho for Python: every QoS, a backlog, retained messages, a will, a group, TLS and a replay."""

import os
import queue
import socket

import paho.mqtt.client as mqtt
from paho.mqtt.packettypes import PacketTypes
from paho.mqtt.properties import Properties

LEVEL = int(os.environ["MQTT_LEVEL"])
PATIENCE = 60


class Client:
    def __init__(self, name, persistent=False, will=None, tls=False):
        self.answers, self.messages = queue.Queue(), queue.Queue()
        self.paho = mqtt.Client(client_id=name, protocol=LEVEL, clean_session=None if LEVEL == 5 else not persistent)
        self.paho.username_pw_set("guest", "guest")
        self.paho.on_connect = lambda _, __, flags, code, *rest: self.answers.put((flags["session present"], code))
        self.paho.on_subscribe = lambda _, __, mid, codes, *rest: self.answers.put(codes)
        self.paho.on_message = lambda _, __, message: self.messages.put(message)
        if will:
            self.paho.will_set("will", will, qos=1)
        if tls:
            self.paho.tls_set(os.environ["MQTT_CA_FILE"])
        options = {}
        if LEVEL == 5:
            options = {"clean_start": not persistent, "properties": Properties(PacketTypes.CONNECT)}
            options["properties"].SessionExpiryInterval = 600 if persistent else 0
        self.paho.connect("127.0.0.1", int(os.environ["MQTTS_PORT" if tls else "MQTT_PORT"]), **options)
        self.paho.loop_start()
        self.present, code = self.answers.get(timeout=PATIENCE)
        assert code == 0, code

    def subscribe(self, topic, qos):
        self.paho.subscribe(topic, qos)
        [code] = self.answers.get(timeout=PATIENCE)
        assert getattr(code, "value", code) == qos, code
        return self

    def publish(self, topic, payloads, qos=1, **options):
        for sent in [self.paho.publish(topic, payload, qos, **options) for payload in payloads]:
            sent.wait_for_publish()

    def expect(self, payloads):
        for payload in payloads:
            message = self.messages.get(timeout=PATIENCE)
            assert message.payload == payload, (message.topic, message.payload[:40], payload[:40])
        return message

    def leave(self):
        self.paho.disconnect()
        self.paho.loop_stop()


numbers = [b"%d" % n for n in range(1, 101)]
sensor = Client("sensor", tls=True)
live = Client("live").subscribe("meter/+", 2)
Client("away", persistent=True).subscribe("meter/2", 2).leave()
for qos in range(3):
    sensor.publish(f"meter/{qos}", numbers, qos)
    assert live.expect(numbers).qos == qos

away = Client("away", persistent=True)
assert away.present or LEVEL == 3
away.expect(numbers)

assert Client("replay").subscribe("$stream/log@first/meter/1", 1).expect(numbers).topic == "meter/1"

large = os.urandom(1_000_000)
sensor.publish("large", [large], retain=True)
assert Client("late").subscribe("large", 1).expect([large]).retain

members = [Client(name).subscribe("$share/group/job", 1) for name in ("first", "second")]
members[1].messages = members[0].messages
sensor.publish("job", numbers)
assert sorted(members[0].messages.get(timeout=PATIENCE).payload for _ in numbers) == sorted(numbers)

if LEVEL == 5:
    sent = Properties(PacketTypes.PUBLISH)
    sent.ResponseTopic, sent.CorrelationData = "replies/7", b"\x00\xff"
    sent.UserProperty = [("b", "1"), ("a", "2"), ("b", "3")]
    sensor.publish("meter/request", [b"m"], properties=sent)
    got = live.expect([b"m"]).properties
    assert got.json() == sent.json(), got

live.subscribe("will", 1)
Client("polite", will="unwanted").leave()
Client("mortal", will="gone").paho.socket().shutdown(socket.SHUT_RDWR)
live.expect([b"gone"])
