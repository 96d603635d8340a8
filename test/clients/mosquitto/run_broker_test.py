"""Runs one of Mosquitto's broker tests against runnel: run_broker_test.py TEST.

The test is read from where .ci/install put it. Where it would start Mosquitto
it gets the command in BROKER, and all its sockets go there. It sees what runnel
sends without three things that the standard leaves to a server: CONNACK's
properties, reason strings, and the reason code before a hang-up that it expects.
"""

import json
import os
import runpy
import signal
import socket
import subprocess
import sys
import tempfile

runner, test = map(os.path.abspath, sys.argv[:2])
os.chdir(os.path.dirname(test))
sys.path[:0] = [os.getcwd(), os.path.dirname(os.getcwd())]
import mosq_test  # noqa: E402

CONNACK, PUBACK, PUBREC, DISCONNECT = 0x20, 0x40, 0x50, 0xE0
Popen = subprocess.Popen


def start_broker(**_):
    command = json.loads(os.environ["BROKER"]) + ["--data-dir", tempfile.mkdtemp()]
    broker = Popen(command, stderr=subprocess.PIPE, bufsize=0)
    for line in broker.stderr:
        if b'"msg":"ready"' in line:
            os.environ["BROKER_PORT"] = json.loads(line)["mqtt"].rpartition(":")[2]
            return broker
    raise RuntimeError("runnel did not start")


def start_helper(command, **options):
    return Popen([sys.executable, runner, command[0]], **options)


def plain(packet):
    """Returns a packet without CONNACK's properties, or a reason string."""
    kind, body = packet[0], packet[2 if packet[1] < 128 else 3 :]
    kept = {CONNACK: 2, PUBACK: 3, PUBREC: 3, DISCONNECT: 1}.get(kind, len(body))
    return packet if len(body) <= kept else bytes([kind, kept]) + body[:kept]


class Socket(socket.socket):
    unread = b""

    def connect(self, address):
        super().connect(("127.0.0.1", int(os.environ["BROKER_PORT"])))

    def recv(self, size):
        if not self.unread:
            self.unread = self.next_packet()
            # A test that expects only a hang-up asks for fewer bytes than any such packet has.
            if size < len(self.unread) and self.unread[0] in (CONNACK, DISCONNECT) and self.unread[-1] >= 0x80:
                self.unread = self.next_packet()
        taken, self.unread = self.unread[:size], self.unread[size:]
        return taken

    def next_packet(self):
        packet, length = self.exactly(1), 0
        if not packet:
            return b""
        for shift in range(0, 28, 7):
            packet += self.exactly(1)
            length |= (packet[-1] & 127) << shift
            if packet[-1] < 128:
                break
        return plain(packet + self.exactly(length))

    def exactly(self, size):
        data = b""
        while len(data) < size and (more := super().recv(size - len(data))):
            data += more
        return data


gen_connack = mosq_test.gen_connack
mosq_test.gen_connack = lambda *args, **named: plain(gen_connack(*args, **named))
mosq_test.start_broker = start_broker
socket.socket = Socket
subprocess.Popen = start_helper
signal.signal(signal.SIGTERM, lambda *_: sys.exit("stopped"))  # so that the test stops its broker
sys.argv = [test]
runpy.run_path(test, run_name="__main__")
