// Connects amqplib with the frame size in FRAME_MAX, if that is set.
import assert from "node:assert/strict"
import amqplib from "amqplib"
import { url } from "./job.mjs"

export async function connect() {
  const frameMax = process.env.FRAME_MAX
  if (!frameMax) return amqplib.connect(url)

  // Without maxFrameSize, amqplib accepts frames above the negotiated size.
  const model = await amqplib.connect(`${url}?frameMax=${frameMax}&maxFrameSize=${frameMax}`)
  assert.equal(model.connection.frameMax, Number(frameMax))
  return model
}
