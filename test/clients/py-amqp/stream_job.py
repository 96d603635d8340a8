"""The stream job, through py-amqp."""

from datetime import datetime

from amqp import Message

from job import NAME, Inbox, connect, expect


def body_of(offset):
    return f"{offset:>10000}".encode()


def expect_offsets(offsets, arguments=None, tag=""):
    """Consumes and acknowledges that many messages, and returns the consumer's tag."""
    with connect() as connection:
        channel = connection.channel()
        channel.basic_qos(0, 3, False)
        inbox = Inbox(channel, NAME, consumer_tag=tag, arguments=arguments)
        for offset in offsets:
            message = inbox.take()
            expect(f"offset with tag {tag} and {arguments}", message.headers["x-stream-offset"], offset)
            expect("body", message.body, body_of(offset))
            channel.basic_ack(message.delivery_tag)
        return inbox.tag


with connect(confirm_publish=True) as publisher:
    channel = publisher.channel()
    channel.queue_declare(NAME, durable=True, auto_delete=False, arguments={"x-queue-type": "stream"})
    for offset in range(1, 11):
        colour = [None, "red", "blue"][offset % 3]
        headers = {"x-stream-filter-value": colour} if colour else None
        channel.basic_publish(Message(body_of(offset), application_headers=headers), "", NAME)

expect_offsets(range(1, 11), {"x-stream-offset": "first"})
expect_offsets([7, 8, 9, 10], {"x-stream-offset": 7})
expect_offsets([9, 10], {"x-stream-offset": -2})
expect_offsets([1, 2], {"x-stream-offset": datetime(2020, 1, 1)})

expect_offsets([1, 4, 7, 10], {"x-stream-filter": "red"})
expect_offsets([1, 2, 4, 5, 7, 8, 10], {"x-stream-filter": ["red", "blue"]})
expect_offsets([2, 3, 5, 6, 8, 9], {"x-stream-filter": "blue", "x-stream-match-unfiltered": True})

expect_offsets([1, 2, 3, 4], tag="reader")
expect_offsets([5, 6], tag="reader")
expect_offsets([7, 8], {"x-stream-offset": "first", "x-stream-automatic-offset-tracking": True}, tag="reader")

made_up_tag = expect_offsets([1, 2, 3, 4])
expect_offsets([1, 2], tag=made_up_tag)
