// Usage: node track.mjs TAG
// Prints the stream from wherever the broker remembers that TAG stopped.
import { printUntilInterrupted } from "./stream.mjs"

await printUntilInterrupted({ tag: process.argv[2], args: { "x-stream-automatic-offset-tracking": true } })
