"""What aio-pika's jobs share."""

import asyncio
import os

import aio_pika

NAME = os.environ["JOB_NAME"]


async def connect():
    # connect_robust would hide a connection that the broker dropped.
    return await aio_pika.connect(os.environ["AMQP_URL"])


def expect(what, got, want):
    if got != want:
        raise AssertionError(f"{what}: got {got!r:.200}, want {want!r:.200}")


async def consume(queue, **options):
    """Returns a new consumer's tag, and an asyncio.Queue of its messages."""
    inbox = asyncio.Queue()
    return await queue.consume(inbox.put, **options), inbox
