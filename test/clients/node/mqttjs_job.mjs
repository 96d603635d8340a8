// MQTT.js: every QoS, a backlog, retained messages, a will, TLS, topic aliases and a replay.
import assert from "node:assert/strict"
import { randomBytes } from "node:crypto"
import { on, once } from "node:events"
import { readFileSync } from "node:fs"
import mqtt from "mqtt"

const level = Number(process.env.MQTT_LEVEL)

async function connect(clientId, options = {}) {
  const client = mqtt.connect({
    host: "127.0.0.1", port: Number(process.env.MQTT_PORT), protocol: "mqtt", username: "guest", password: "guest", clientId,
    protocolVersion: level, protocolId: level === 3 ? "MQIsdp" : "MQTT", reconnectPeriod: 0,
    autoAssignTopicAlias: true, properties: { topicAliasMaximum: 2, sessionExpiryInterval: 600 }, ...options,
  })
  const messages = on(client, "message")
  client.expect = async (payloads) => {
    let last
    for (const payload of payloads) {
      const [topic, body, packet] = (await messages.next()).value
      assert.ok(body.equals(Buffer.from(payload)), `${topic} has ${body.subarray(0, 40)}`)
      last = { ...packet, topic }
    }
    return last
  }
  ;[client.connack] = await once(client, "connect")
  return client
}

const numbers = Array.from({ length: 100 }, (_, i) => String(i + 1))
const sensor = await connect("sensor", { protocol: "mqtts", port: Number(process.env.MQTTS_PORT), ca: readFileSync(process.env.MQTT_CA_FILE) })
const live = await connect("live")
await live.subscribeAsync(["meter/+", "will"], { qos: 2 })
let away = await connect("away", { clean: false })
await away.subscribeAsync("meter/2", { qos: 2 })
await away.endAsync()

for (const qos of [0, 1, 2]) {
  await Promise.all(numbers.map((n) => sensor.publishAsync(`meter/${qos}`, n, { qos })))
  const last = await live.expect(numbers)
  assert.deepEqual([last.topic, last.qos], [`meter/${qos}`, qos])
}

away = await connect("away", { clean: false })
assert.equal(away.connack.sessionPresent, level !== 3)
await away.expect(numbers)

const replay = await connect("replay")
await replay.subscribeAsync("$stream/log@first/meter/1", { qos: 1 })
const replayed = await replay.expect(numbers)
assert.equal(replayed.topic, "meter/1")
assert.equal(replayed.properties?.userProperties["stream-offset"], level === 5 ? "200" : undefined)

const large = randomBytes(1_000_000)
await sensor.publishAsync("large", large, { qos: 1, retain: true })
await replay.subscribeAsync("large", { qos: 1 })
assert.ok((await replay.expect([large])).retain)

const mortal = await connect("mortal", { will: { topic: "will", payload: "gone", qos: 1 } })
mortal.stream.destroy()
await live.expect(["gone"])

await assert.rejects(connect("stranger", { password: "wrong" }), /password|not authorized/i)
process.exit(0)
