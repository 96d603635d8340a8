# What Bunny's jobs share.
require "bunny"

NAME = ENV.fetch("JOB_NAME")

def connect
  # Recovery would hide a connection that the broker dropped.
  Bunny.new(ENV.fetch("AMQP_URL"), automatically_recover: false).start
end

def expect(what, got, want)
  raise "#{what}: got #{got.inspect[0, 200]}, want #{want.inspect[0, 200]}" unless got == want
end

# Returns a new consumer, and a Thread::Queue of its deliveries.
def consume(queue, options = {})
  inbox = Thread::Queue.new
  [queue.subscribe(options) { |*delivery| inbox << delivery }, inbox]
end
