"""The stream job, through aio-pika."""

import asyncio
from datetime import datetime

from aio_pika import Message

from job import NAME, connect, consume, expect


def body_of(offset):
    return f"{offset:>10000}".encode()


async def expect_offsets(offsets, arguments=None, tag=None):
    """Consumes and acknowledges that many messages, and returns the consumer's tag."""
    async with await connect() as connection, connection.channel() as channel:
        await channel.set_qos(prefetch_count=3)
        tag, inbox = await consume(await channel.get_queue(NAME), consumer_tag=tag, arguments=arguments)
        for offset in offsets:
            message = await inbox.get()
            expect(f"offset with tag {tag} and {arguments}", message.headers["x-stream-offset"], offset)
            expect("body", message.body, body_of(offset))
            await message.ack()
        return tag


async def main():
    async with await connect() as publisher:
        channel = await publisher.channel()
        await channel.declare_queue(NAME, durable=True, arguments={"x-queue-type": "stream"})
        for offset in range(1, 11):
            colour = [None, "red", "blue"][offset % 3]
            headers = {"x-stream-filter-value": colour} if colour else None
            await channel.default_exchange.publish(Message(body_of(offset), headers=headers), NAME)

    await expect_offsets(range(1, 11), {"x-stream-offset": "first"})
    await expect_offsets([7, 8, 9, 10], {"x-stream-offset": 7})
    await expect_offsets([1, 2], {"x-stream-offset": -200})  # pamqp 3.2 cannot write -128 to -1
    await expect_offsets([1, 2], {"x-stream-offset": datetime(2020, 1, 1)})

    await expect_offsets([1, 4, 7, 10], {"x-stream-filter": "red"})
    await expect_offsets([1, 2, 4, 5, 7, 8, 10], {"x-stream-filter": ["red", "blue"]})
    await expect_offsets([2, 3, 5, 6, 8, 9], {"x-stream-filter": "blue", "x-stream-match-unfiltered": True})

    await expect_offsets([1, 2, 3, 4], tag="reader")
    await expect_offsets([5, 6], tag="reader")
    await expect_offsets([7, 8], {"x-stream-offset": "first", "x-stream-automatic-offset-tracking": True}, tag="reader")

    made_up_tag = await expect_offsets([1, 2, 3, 4])
    await expect_offsets([1, 2], tag=made_up_tag)


asyncio.run(main())
