// The queue job, through @cloudamqp/amqp-client.
import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { AMQPClient } from "@cloudamqp/amqp-client"
import { Inbox, name, url } from "./job.mjs"

const dead = `${name}.dead`
const headers = { text: "größe", large: 2 ** 40, ratio: 0.5, list: [1, "two"], table: { flag: true } }

async function consume(channel, queue, options) {
  const inbox = new Inbox()
  inbox.consumer = await channel.basicConsume(queue, options, inbox.put)
  return inbox
}

const connection = await new AMQPClient(url).connect()
const channel = await connection.channel()
await channel.exchangeDeclare(name, "topic", { durable: false, autoDelete: true })
await channel.queueDeclare(dead, { durable: false, exclusive: true })
await channel.queueDeclare(name, { durable: true }, { "x-dead-letter-exchange": "", "x-dead-letter-routing-key": dead })
await channel.queueBind(name, name, "work.*")

await channel.confirmSelect()
const returned = []
channel.onReturn = (message) => returned.push([message.replyCode, message.bodyToString()])
const bodies = [Buffer.from("first"), Buffer.alloc(0), randomBytes(1 << 20), Buffer.from("last")]
for (const body of bodies) await channel.basicPublish(name, "work.new", body, { deliveryMode: 2, headers }, true)
await channel.basicPublish(name, "play.new", "lost", {}, true)
assert.deepEqual(returned, [[312, "lost"]])

await channel.prefetch(1)
const work = await consume(channel, name, { noAck: false })
const first = await work.take()
assert.equal((await channel.queueDeclare(name, { passive: true })).messageCount, 3, "prefetch must hold the rest back")
await first.nack(true)
for (const sent of bodies) {
  const message = await work.take()
  assert(sent.equals(message.body), `the body of ${sent.length} bytes differs`)
  assert.equal(message.redelivered, sent === bodies[0])
  for (const key in headers) assert.deepEqual(message.properties.headers[key], headers[key])
  if (sent === bodies.at(-1)) await message.reject(false)
  else await message.ack()
}

const letter = await (await consume(channel, dead, { noAck: true })).take()
const [death] = letter.properties.headers["x-death"]
assert.deepEqual([letter.bodyToString(), death.reason, death.queue, death.count], ["last", "rejected", name, 1])

const caller = await connection.channel()
const replies = await consume(caller, "amq.rabbitmq.reply-to", { noAck: true })
await caller.basicPublish("", name, "ping", { replyTo: "amq.rabbitmq.reply-to", correlationId: "7" })
const request = await work.take()
await channel.basicPublish("", request.properties.replyTo, "pong", { correlationId: request.properties.correlationId })
await request.ack()
const reply = await replies.take()
assert.deepEqual([reply.bodyToString(), reply.properties.correlationId], ["pong", "7"])
await work.consumer.cancel()

const transaction = await connection.channel()
await transaction.txSelect()
await transaction.basicPublish("", name, "rolled back")
await transaction.txRollback()
await transaction.basicPublish("", name, "committed")
await transaction.txCommit()
assert.equal((await channel.basicGet(name, { noAck: true }))?.bodyToString(), "committed")

assert.equal((await channel.queueDelete(name)).messageCount, 0)
await connection.close()
