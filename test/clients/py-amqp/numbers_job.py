"""The numbers job, through py-amqp."""

from job import NAME, Inbox, connect, expect

with connect() as connection:
    message = Inbox(connection.channel(), NAME, no_ack=True).take()
    expect("numbers", " ".join(map(str, message.headers["numbers"])), message.body.decode())
