"""The numbers job, through pika."""

from job import NAME, Inbox, connect, expect

with connect() as connection:
    _, properties, body = Inbox(connection.channel(), NAME, auto_ack=True).take()
    expect("numbers", [int(number) for number in properties.headers["numbers"]], [int(text) for text in body.split()])
