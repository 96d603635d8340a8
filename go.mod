module runnel

go 1.26.0

require (
	github.com/BurntSushi/toml v1.6.0
	github.com/rabbitmq/amqp091-go v1.17.0
	golang.org/x/sys v0.50.0
)

require github.com/klauspost/compress v1.20.5

require github.com/michaelklishin/rabbit-hole/v3 v3.5.0

require golang.org/x/text v0.45.0
