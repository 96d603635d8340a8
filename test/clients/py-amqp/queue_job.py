"""The queue job, through py-amqp."""

import os
from decimal import Decimal

from amqp import Message

from job import NAME, Inbox, connect, expect

DEAD = NAME + ".dead"
HEADERS = {"text": "größe", "large": 2**40, "price": Decimal("1.25"), "list": [1, "two"], "table": {"flag": True}}

connection = connect()
channel = connection.channel()
channel.exchange_declare(NAME, "topic", auto_delete=True)
channel.queue_declare(DEAD, exclusive=True)
channel.queue_declare(NAME, durable=True, auto_delete=False, arguments={"x-dead-letter-exchange": "", "x-dead-letter-routing-key": DEAD})
channel.queue_bind(NAME, NAME, "work.*")

returns = []
channel.events["basic_return"].add(lambda error, *_: returns.append(error.reply_code))
bodies = [b"first", b"", os.urandom(1 << 20), b"last"]
for body in bodies:
    channel.basic_publish_confirm(Message(body, delivery_mode=2, application_headers=HEADERS), NAME, "work.new", mandatory=True)
channel.basic_publish_confirm(Message(b"lost"), NAME, "play.new", mandatory=True)
expect("returns", returns, [312])

channel.basic_qos(0, 1, False)
work = Inbox(channel, NAME)
message = work.take()
expect("messages held back by prefetch", channel.queue_declare(NAME, passive=True).message_count, 3)
channel.basic_reject(message.delivery_tag, requeue=True)
for sent in bodies:
    message = work.take()
    expect("body", message.body or b"", sent)
    expect("redelivered", message.delivery_info["redelivered"], sent == b"first")
    expect("headers", {name: message.headers[name] for name in HEADERS}, HEADERS)
    if sent == b"last":
        channel.basic_reject(message.delivery_tag, requeue=False)
    else:
        channel.basic_ack(message.delivery_tag)

message = Inbox(channel, DEAD, no_ack=True).take()
death = message.headers["x-death"][0]
expect("dead letter", (message.body, death["reason"], death["queue"], death["count"]), (b"last", "rejected", NAME, 1))

caller = connection.channel()
replies = Inbox(caller, "amq.rabbitmq.reply-to", no_ack=True)
caller.basic_publish(Message(b"ping", reply_to="amq.rabbitmq.reply-to", correlation_id="7"), "", NAME)
message = work.take()
channel.basic_publish_confirm(Message(b"pong", correlation_id=message.correlation_id), "", message.reply_to)
channel.basic_ack(message.delivery_tag)
message = replies.take()
expect("reply", (message.body, message.correlation_id), (b"pong", "7"))
channel.basic_cancel(work.tag)

transaction = connection.channel()
transaction.tx_select()
transaction.basic_publish(Message(b"rolled back"), "", NAME)
transaction.tx_rollback()
transaction.basic_publish(Message(b"committed"), "", NAME)
transaction.tx_commit()
expect("get after the transaction", channel.basic_get(NAME, no_ack=True).body, b"committed")

expect("messages left", channel.queue_delete(NAME), 0)
connection.close()
