# The queue job, through Bunny.
require_relative "job"

HEADERS = { "text" => "plain", "large" => 2**40, "ratio" => 0.5, "list" => [1, "two"], "table" => { "flag" => true } }.freeze

connection = connect
channel = connection.create_channel
exchange = channel.topic(NAME, auto_delete: true)
dead = channel.queue("#{NAME}.dead", exclusive: true)
queue = channel.queue(NAME, durable: true, arguments: { "x-dead-letter-exchange" => "", "x-dead-letter-routing-key" => dead.name })
queue.bind(exchange, routing_key: "work.*")

channel.confirm_select
returned = Thread::Queue.new
exchange.on_return { |info, _, body| returned << [info.reply_code, body] }
bodies = ["first", "", Random.bytes(1 << 20), "last"]
bodies.each { |body| exchange.publish(body, routing_key: "work.new", persistent: true, mandatory: true, headers: HEADERS) }
exchange.publish("lost", routing_key: "play.new", mandatory: true)
expect "confirmed", channel.wait_for_confirms, true
expect "return", returned.pop, [312, "lost"]

channel.prefetch(1)
worker, work = consume(queue, manual_ack: true)
info, = work.pop
expect "messages held back by prefetch", queue.message_count, 3
channel.nack(info.delivery_tag, false, true)
bodies.each do |sent|
  info, properties, body = work.pop
  expect "body", body, sent
  expect "redelivered", info.redelivered?, sent == "first"
  expect "headers", properties.headers.slice(*HEADERS.keys), HEADERS
  sent == "last" ? channel.reject(info.delivery_tag, false) : channel.ack(info.delivery_tag)
end

_, letters = consume(dead)
_, properties, body = letters.pop
death = properties.headers["x-death"].first
expect "dead letter", [body, *death.values_at("reason", "queue", "count")], ["last", "rejected", NAME, 1]

calling = connection.create_channel
_, replies = consume(calling.queue("amq.rabbitmq.reply-to", no_declare: true))
calling.basic_publish("ping", "", NAME, reply_to: "amq.rabbitmq.reply-to", correlation_id: "7")
info, properties, = work.pop
channel.basic_publish("pong", "", properties.reply_to, correlation_id: properties.correlation_id)
channel.ack(info.delivery_tag)
_, properties, body = replies.pop
expect "reply", [body, properties.correlation_id], %w[pong 7]
worker.cancel

transaction = connection.create_channel
transaction.tx_select
transaction.basic_publish("rolled back", "", NAME)
transaction.tx_rollback
transaction.basic_publish("committed", "", NAME)
transaction.tx_commit
expect "get after the transaction", queue.pop.last, "committed"

expect "messages left", queue.delete.message_count, 0
connection.close
