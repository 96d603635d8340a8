// The numbers job, through @cloudamqp/amqp-client.
import assert from "node:assert/strict"
import { AMQPClient } from "@cloudamqp/amqp-client"
import { name, url } from "./job.mjs"

const connection = await new AMQPClient(url).connect()
const message = await (await connection.channel()).basicGet(name, { noAck: true })
assert.equal(message.properties.headers.numbers.join(" "), message.bodyToString())
await connection.close()
