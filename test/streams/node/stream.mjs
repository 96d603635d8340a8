// What the scripts share. AMQP_URL says where the broker is.
import { AMQPClient } from "@cloudamqp/amqp-client"

export async function openStream() {
  const client = await new AMQPClient(process.env.AMQP_URL).connect()
  const channel = await client.channel()
  const stream = await channel.queue("readings", { durable: true }, { "x-queue-type": "stream" })
  return { client, channel, stream }
}

// Prints every delivery as "OFFSET BODY" until SIGINT, and acknowledges none.
// It is careless on purpose, in the ways that beginners' scripts are.
export async function printUntilInterrupted(options) {
  const { client, channel, stream } = await openStream()

  process.once("SIGINT", () => {
    // Nothing waits for these, so the process is gone before any reply comes.
    channel.close()
    client.close()
    process.exit(0)
  })

  // The field has 16 bits, so the broker sees 16960.
  channel.prefetch(1_000_000)
  await stream.subscribe({ ...options, noAck: false }, (message) => {
    console.log(`${message.properties.headers["x-stream-offset"]} ${message.bodyToString()}`)
  })
  console.log("subscribed")
}
