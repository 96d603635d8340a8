"""Two kombu consumers share their channel's prefetch limit, which then grows."""

import os

from kombu import Connection, Consumer, Producer, Queue

from job import PATIENCE_SECONDS, expect

with Connection(os.environ["AMQP_URL"], transport_options={"confirm_publish": True}) as connection:
    channel = connection.default_channel
    queue = Queue(os.environ["JOB_NAME"], channel=channel)
    queue.declare()
    for number in range(10):
        Producer(channel).publish(number, routing_key=queue.name)

    received = []

    def expect_received(count):
        while len(received) < count:
            connection.drain_events(timeout=PATIENCE_SECONDS)
        expect("messages left with the broker", queue.queue_declare(passive=True).message_count, 10 - count)
        expect("messages received", sorted(message.payload for message in received), list(range(count)))

    channel.basic_qos(0, 3, True)
    consumers = [Consumer(channel, [queue], on_message=received.append, auto_declare=False) for _ in range(2)]
    for consumer in consumers:
        consumer.consume()
    expect_received(3)

    received[0].ack()
    expect_received(4)

    channel.basic_qos(0, 5, True)
    expect_received(6)

    for consumer in consumers:
        consumer.cancel()
    queue.delete()
