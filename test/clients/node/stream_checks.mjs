// The part of the stream job that is the same in both Node.js libraries.

export const allOffsets = [1, 2, 3, 4, 5, 6, 7, 8, 9, 10]

export const bodyOf = (offset) => String(offset).padStart(10000)

export function headersOf(offset) {
  const colour = [null, "red", "blue"][offset % 3]
  return colour ? { "x-stream-filter-value": colour } : {}
}

// expectOffsets(offsets, args, tag) consumes and acknowledges that many
// messages, and returns the consumer's tag. timestamp is a time in the past.
export async function checkStream(expectOffsets, timestamp) {
  await expectOffsets(allOffsets, { "x-stream-offset": "first" })
  await expectOffsets([7, 8, 9, 10], { "x-stream-offset": 7 })
  await expectOffsets([9, 10], { "x-stream-offset": -2 })
  await expectOffsets([1, 2], { "x-stream-offset": timestamp })

  await expectOffsets([1, 4, 7, 10], { "x-stream-filter": "red" })
  await expectOffsets([1, 2, 4, 5, 7, 8, 10], { "x-stream-filter": ["red", "blue"] })
  await expectOffsets([2, 3, 5, 6, 8, 9], { "x-stream-filter": "blue", "x-stream-match-unfiltered": true })

  await expectOffsets([1, 2, 3, 4], {}, "reader")
  await expectOffsets([5, 6], {}, "reader")
  await expectOffsets([7, 8], { "x-stream-offset": "first", "x-stream-automatic-offset-tracking": true }, "reader")

  const madeUpTag = await expectOffsets([1, 2, 3, 4], {})
  await expectOffsets([1, 2], {}, madeUpTag)
}
