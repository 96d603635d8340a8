// What the jobs of both Node.js libraries share.
import assert from "node:assert/strict"

export const { AMQP_URL: url, JOB_NAME: name } = process.env
assert(url && name, "AMQP_URL and JOB_NAME must be set")

// Inbox turns a callback into values that are awaited one at a time.
export class Inbox {
  #values = []
  #wake = () => {}

  put = (value) => {
    this.#values.push(value)
    this.#wake()
  }

  async take() {
    if (this.#values.length === 0) await new Promise((resolve) => (this.#wake = resolve))
    return this.#values.shift()
  }
}
