"""The queue job, through pika."""

import os
from decimal import Decimal

from pika import BasicProperties
from pika.exceptions import UnroutableError

from job import NAME, Inbox, connect, expect

DEAD = NAME + ".dead"
HEADERS = {"text": "größe", "large": 2**40, "price": Decimal("1.25"), "list": [1, "two"], "table": {"flag": True}}

connection = connect()
channel = connection.channel()
channel.exchange_declare(NAME, "topic", auto_delete=True)
channel.queue_declare(DEAD, exclusive=True)
channel.queue_declare(NAME, durable=True, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD})
channel.queue_bind(NAME, NAME, "work.*")

channel.confirm_delivery()
bodies = [b"first", b"", os.urandom(1 << 20), b"last"]
for body in bodies:
    channel.basic_publish(NAME, "work.new", body, BasicProperties(delivery_mode=2, headers=HEADERS), mandatory=True)
try:
    channel.basic_publish(NAME, "play.new", b"lost", mandatory=True)
    raise AssertionError("an unroutable message was not returned")
except UnroutableError as error:
    expect("the return's code", error.messages[0].method.reply_code, 312)

channel.basic_qos(prefetch_count=1)
work = Inbox(channel, NAME)
method, _, _ = work.take()
expect("messages held back by prefetch", channel.queue_declare(NAME, passive=True).method.message_count, 3)
channel.basic_nack(method.delivery_tag, requeue=True)
for sent in bodies:
    method, properties, body = work.take()
    expect("body", body, sent)
    expect("redelivered", method.redelivered, sent == b"first")
    expect("headers", {name: properties.headers[name] for name in HEADERS}, HEADERS)
    if sent == b"last":
        channel.basic_reject(method.delivery_tag, requeue=False)
    else:
        channel.basic_ack(method.delivery_tag)

_, properties, body = Inbox(channel, DEAD, auto_ack=True).take()
death = properties.headers["x-death"][0]
expect("dead letter", (body, death["reason"], death["queue"], death["count"]), (b"last", "rejected", NAME, 1))

caller = connection.channel()
replies = Inbox(caller, "amq.rabbitmq.reply-to", auto_ack=True)
caller.basic_publish("", NAME, b"ping", BasicProperties(reply_to="amq.rabbitmq.reply-to", correlation_id="7"))
method, properties, _ = work.take()
channel.basic_publish("", properties.reply_to, b"pong", BasicProperties(correlation_id=properties.correlation_id))
channel.basic_ack(method.delivery_tag)
_, properties, body = replies.take()
expect("reply", (body, properties.correlation_id), (b"pong", "7"))
channel.basic_cancel(work.tag)

transaction = connection.channel()
transaction.tx_select()
transaction.basic_publish("", NAME, b"rolled back")
transaction.tx_rollback()
transaction.basic_publish("", NAME, b"committed")
transaction.tx_commit()
expect("get after the transaction", channel.basic_get(NAME, auto_ack=True)[2], b"committed")

expect("messages left", channel.queue_delete(NAME).method.message_count, 0)
connection.close()
