"""What pika's jobs share."""

import os

import pika

NAME = os.environ["JOB_NAME"]


def connect():
    return pika.BlockingConnection(pika.URLParameters(os.environ["AMQP_URL"]))


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r:.200}, want {want!r:.200}")


class Inbox:
    """A consumer whose deliveries are taken one at a time."""

    def __init__(self, channel, queue, **options):
        self.connection = channel.connection
        self.deliveries = []
        self.tag = channel.basic_consume(queue, lambda _, *delivery: self.deliveries.append(delivery), **options)

    def take(self):
        while not self.deliveries:
            self.connection.process_data_events(time_limit=None)
        return self.deliveries.pop(0)
