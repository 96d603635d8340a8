// The stream job, through amqplib.
import assert from "node:assert/strict"
import { connect } from "./amqplib_connect.mjs"
import { Inbox, name } from "./job.mjs"
import { allOffsets, bodyOf, checkStream, headersOf } from "./stream_checks.mjs"

const connection = await connect()

async function expectOffsets(offsets, args, tag) {
  const channel = await connection.createChannel()
  await channel.prefetch(3)
  const inbox = new Inbox()
  const { consumerTag } = await channel.consume(name, inbox.put, { consumerTag: tag, arguments: args })
  for (const offset of offsets) {
    const message = await inbox.take()
    const got = message.properties.headers["x-stream-offset"]
    assert.equal(got, offset, `offset with tag ${tag} and ${JSON.stringify(args)}: got ${got}, want ${offset}`)
    assert.equal(String(message.content), bodyOf(offset))
    channel.ack(message)
  }
  await channel.close()
  return consumerTag
}

const publisher = await connection.createConfirmChannel()
await publisher.assertQueue(name, { durable: true, arguments: { "x-queue-type": "stream" } })
for (const offset of allOffsets) publisher.sendToQueue(name, Buffer.from(bodyOf(offset)), { headers: headersOf(offset) })
await publisher.waitForConfirms()

await checkStream(expectOffsets, { "!": "timestamp", value: Date.UTC(2020) / 1000 })
await connection.close()
