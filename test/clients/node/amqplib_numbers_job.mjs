// The numbers job, through amqplib.
import assert from "node:assert/strict"
import { connect } from "./amqplib_connect.mjs"
import { name } from "./job.mjs"

const connection = await connect()
const message = await (await connection.createChannel()).get(name, { noAck: true })
assert.equal(message.properties.headers.numbers.join(" "), message.content.toString())
await connection.close()
