// The stream job, through @cloudamqp/amqp-client.
import assert from "node:assert/strict"
import { AMQPClient } from "@cloudamqp/amqp-client"
import { Inbox, name, url } from "./job.mjs"
import { allOffsets, bodyOf, checkStream, headersOf } from "./stream_checks.mjs"

const connection = await new AMQPClient(url).connect()

async function expectOffsets(offsets, args, tag) {
  const channel = await connection.channel()
  await channel.prefetch(3)
  const inbox = new Inbox()
  const consumer = await channel.basicConsume(name, { tag, args, noAck: false }, inbox.put)
  for (const offset of offsets) {
    const message = await inbox.take()
    const got = message.properties.headers["x-stream-offset"]
    assert.equal(got, offset, `offset with tag ${tag} and ${JSON.stringify(args)}: got ${got}, want ${offset}`)
    assert.equal(message.bodyToString(), bodyOf(offset))
    await message.ack()
  }
  await consumer.cancel()
  await channel.close()
  return consumer.tag
}

const publisher = await connection.channel()
const stream = await publisher.queue(name, { durable: true }, { "x-queue-type": "stream" })
await publisher.confirmSelect()
for (const offset of allOffsets) await stream.publish(bodyOf(offset), { headers: headersOf(offset) })

await checkStream(expectOffsets, new Date(Date.UTC(2020)))
await connection.close()
