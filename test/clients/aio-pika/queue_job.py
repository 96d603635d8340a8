"""The queue job, through aio-pika."""

import asyncio
import os

from aio_pika import Message
from aio_pika.exceptions import DeliveryError

from job import NAME, connect, consume, expect

DEAD = NAME + ".dead"
HEADERS = {"text": "größe", "small": 40000, "large": 2**40, "list": [1, "two"], "table": {"flag": True}}


async def main():
    connection = await connect()
    channel = await connection.channel(on_return_raises=True)
    exchange = await channel.declare_exchange(NAME, "topic", auto_delete=True)
    dead = await channel.declare_queue(DEAD, exclusive=True)
    queue = await channel.declare_queue(NAME, durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD})
    await queue.bind(exchange, "work.*")

    bodies = [b"first", b"", os.urandom(1 << 20), b"last"]
    for body in bodies:
        await exchange.publish(Message(body, delivery_mode=2, headers=HEADERS), "work.new")
    try:
        await exchange.publish(Message(b"lost"), "play.new")
        raise AssertionError("an unroutable message was not returned")
    except DeliveryError as error:
        expect("the return's code", error.frame.reply_code, 312)

    await channel.set_qos(prefetch_count=1)
    tag, work = await consume(queue)
    message = await work.get()
    expect("messages held back by prefetch", (await queue.declare()).message_count, 3)
    await message.nack(requeue=True)
    for sent in bodies:
        message = await work.get()
        expect("body", message.body, sent)
        expect("redelivered", message.redelivered, sent == b"first")
        expect("headers", {name: message.headers[name] for name in HEADERS}, HEADERS)
        await (message.reject() if sent == b"last" else message.ack())

    _, dead_letters = await consume(dead, no_ack=True)
    message = await dead_letters.get()
    death = message.headers["x-death"][0]
    expect("dead letter", (message.body, death["reason"], death["queue"], death["count"]), (b"last", "rejected", NAME, 1))

    caller = await connection.channel()
    _, replies = await consume(await caller.get_queue("amq.rabbitmq.reply-to"), no_ack=True)
    await caller.default_exchange.publish(Message(b"ping", reply_to="amq.rabbitmq.reply-to", correlation_id="7"), NAME)
    message = await work.get()
    await channel.default_exchange.publish(Message(b"pong", correlation_id=message.correlation_id), message.reply_to)
    await message.ack()
    message = await replies.get()
    expect("reply", (message.body, message.correlation_id), (b"pong", "7"))
    await queue.cancel(tag)

    transactional = await connection.channel(publisher_confirms=False)
    transaction = transactional.transaction()
    await transaction.select()
    await transactional.default_exchange.publish(Message(b"rolled back"), NAME)
    await transaction.rollback()
    await transactional.default_exchange.publish(Message(b"committed"), NAME)
    await transaction.commit()
    expect("get after the transaction", (await queue.get(no_ack=True)).body, b"committed")

    await connection.update_secret("another", reason="renewal")
    expect("messages left", (await queue.delete(if_unused=False, if_empty=False)).message_count, 0)
    await connection.close()


asyncio.run(main())
