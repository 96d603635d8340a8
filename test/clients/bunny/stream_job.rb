# The stream job, through Bunny.
require_relative "job"

CONNECTION = connect

def declare_stream
  CONNECTION.create_channel.queue(NAME, durable: true, arguments: { "x-queue-type" => "stream" })
end

def body_of(offset)
  offset.to_s.rjust(10_000)
end

# Consumes and acknowledges that many messages, and returns the consumer's tag.
def expect_offsets(offsets, arguments, tag = nil)
  stream = declare_stream
  stream.channel.prefetch(3)
  consumer, inbox = consume(stream, { manual_ack: true, arguments: arguments, consumer_tag: tag }.compact)
  offsets.each do |offset|
    info, properties, body = inbox.pop
    expect "offset with tag #{tag} and #{arguments}", properties.headers["x-stream-offset"], offset
    expect "body", body, body_of(offset)
    stream.channel.ack(info.delivery_tag)
  end
  stream.channel.close
  consumer.consumer_tag
end

stream = declare_stream
stream.channel.confirm_select
(1..10).each do |offset|
  stream.publish(body_of(offset), headers: { "x-stream-filter-value" => [nil, "red", "blue"][offset % 3] }.compact)
end
expect "confirmed", stream.channel.wait_for_confirms, true

expect_offsets 1..10, { "x-stream-offset" => "first" }
expect_offsets [7, 8, 9, 10], { "x-stream-offset" => 7 }
expect_offsets [9, 10], { "x-stream-offset" => -2 }
expect_offsets [1, 2], { "x-stream-offset" => Time.utc(2020) }

expect_offsets [1, 4, 7, 10], { "x-stream-filter" => "red" }
expect_offsets [1, 2, 4, 5, 7, 8, 10], { "x-stream-filter" => %w[red blue] }
expect_offsets [2, 3, 5, 6, 8, 9], { "x-stream-filter" => "blue", "x-stream-match-unfiltered" => true }

expect_offsets [1, 2, 3, 4], {}, "reader"
expect_offsets [5, 6], {}, "reader"
expect_offsets [7, 8], { "x-stream-offset" => "first", "x-stream-automatic-offset-tracking" => true }, "reader"

made_up_tag = expect_offsets [1, 2, 3, 4], {}
expect_offsets [1, 2], {}, made_up_tag

CONNECTION.close
