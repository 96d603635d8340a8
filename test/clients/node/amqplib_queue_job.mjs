// The queue job, through amqplib, which has no transactions.
import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { connect } from "./amqplib_connect.mjs"
import { Inbox, name } from "./job.mjs"

const dead = `${name}.dead`
const headers = { text: "größe", small: -3, large: 2 ** 40, ratio: 0.5, list: [1, "two"], table: { flag: true } }

async function consume(channel, queue, options) {
  const inbox = new Inbox()
  await channel.consume(queue, inbox.put, options)
  return inbox
}

const connection = await connect()
const channel = await connection.createConfirmChannel()
await channel.assertExchange(name, "topic", { durable: false, autoDelete: true })
await channel.assertQueue(dead, { durable: false, exclusive: true })
await channel.assertQueue(name, { durable: true, deadLetterExchange: "", deadLetterRoutingKey: dead })
await channel.bindQueue(name, name, "work.*")

const returned = []
channel.on("return", ({ fields, content }) => returned.push([fields.replyCode, String(content)]))
const bodies = [Buffer.from("first"), Buffer.alloc(0), randomBytes(1 << 20), Buffer.from("last")]
for (const body of bodies) channel.publish(name, "work.new", body, { persistent: true, mandatory: true, headers })
channel.publish(name, "play.new", Buffer.from("lost"), { mandatory: true })
await channel.waitForConfirms()
assert.deepEqual(returned, [[312, "lost"]])

await channel.prefetch(1)
const work = await consume(channel, name)
const first = await work.take()
assert.equal((await channel.checkQueue(name)).messageCount, 3, "prefetch must hold the rest back")
channel.nack(first, false, true)
for (const sent of bodies) {
  const message = await work.take()
  assert(message.content.equals(sent), `the body of ${sent.length} bytes differs`)
  assert.equal(message.fields.redelivered, sent === bodies[0])
  for (const key in headers) assert.deepEqual(message.properties.headers[key], headers[key])
  if (sent === bodies.at(-1)) channel.reject(message, false)
  else channel.ack(message)
}

const letter = await (await consume(channel, dead, { noAck: true })).take()
const [death] = letter.properties.headers["x-death"]
assert.deepEqual([String(letter.content), death.reason, death.queue, death.count], ["last", "rejected", name, 1])

const caller = await connection.createChannel()
const replies = await consume(caller, "amq.rabbitmq.reply-to", { noAck: true })
caller.sendToQueue(name, Buffer.from("ping"), { replyTo: "amq.rabbitmq.reply-to", correlationId: "7" })
const request = await work.take()
channel.sendToQueue(request.properties.replyTo, Buffer.from("pong"), { correlationId: request.properties.correlationId })
channel.ack(request)
const reply = await replies.take()
assert.deepEqual([String(reply.content), reply.properties.correlationId], ["pong", "7"])
await channel.waitForConfirms()

assert.equal((await channel.deleteQueue(name)).messageCount, 0)
assert.equal(await work.take(), null, "deleting the queue must cancel its consumer")
await connection.close()
