"""The numbers job, through aio-pika."""

import asyncio

from job import NAME, connect, expect


async def main():
    async with await connect() as connection:
        queue = await (await connection.channel()).get_queue(NAME)
        message = await queue.get(no_ack=True)
        expect("numbers", " ".join(map(str, message.headers["numbers"])), message.body.decode())


asyncio.run(main())
