// Usage: node replay.mjs OFFSET
// Prints the stream from OFFSET on.
import { printUntilInterrupted } from "./stream.mjs"

await printUntilInterrupted({ args: { "x-stream-offset": Number(process.argv[2]) } })
