"""What py-amqp's jobs share."""

import os
from urllib.parse import urlsplit

import amqp

NAME = os.environ["JOB_NAME"]


def connect(**options):
    url = urlsplit(os.environ["AMQP_URL"])
    connection = amqp.Connection(f"{url.hostname}:{url.port or 5672}", url.username or "guest", url.password or "guest", **options)
    connection.connect()
    return connection


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r:.200}, want {want!r:.200}")


class Inbox:
    """A consumer whose deliveries are taken one at a time."""

    def __init__(self, channel, queue, **options):
        self.connection = channel.connection
        self.messages = []
        self.tag = channel.basic_consume(queue, callback=self.messages.append, **options)

    def take(self):
        while not self.messages:
            self.connection.drain_events()
        return self.messages.pop(0)
