"""Opens a channel and closes the one before, until the numbers have passed channel_max."""

import asyncio

from job import connect, expect


async def main():
    async with await connect() as connection:
        last = await connection.channel(publisher_confirms=False)
        for _ in range(2200):
            channel = await connection.channel(publisher_confirms=False)
            await last.close()
            last = channel
        expect("the last number is beyond channel_max", last.number > 2047, True)


asyncio.run(main())
