// Usage: node produce.mjs FIRST LAST
// Publishes readings numbered FIRST to LAST, in one burst and without confirms.
import { openStream } from "./stream.mjs"

const [first, last] = process.argv.slice(2).map(Number)
const { client, channel, stream } = await openStream()

const writes = []
for (let reading = first; reading <= last; reading++) {
  writes.push(channel.basicPublish("", stream.name, JSON.stringify({ reading })))
}
await Promise.all(writes)
await client.close()
