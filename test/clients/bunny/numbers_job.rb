# The numbers job, through Bunny.
require_relative "job"

connection = connect
_, properties, body = connection.create_channel.basic_get(NAME, manual_ack: false)
expect("numbers", properties[:headers]["numbers"].join(" "), body)
connection.close
