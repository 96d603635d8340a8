module runnel

go 1.26.0

require (
	github.com/BurntSushi/toml v1.6.0
	github.com/rabbitmq/amqp091-go v1.17.0
	golang.org/x/sys v0.50.0
)

require github.com/klauspost/compress v1.20.5

require github.com/michaelklishin/rabbit-hole/v3 v3.5.0

require (
	github.com/coder/websocket v1.8.17
	github.com/eclipse/paho.golang v0.24.0
	github.com/eclipse/paho.mqtt.golang v1.5.2
	golang.org/x/text v0.45.0
)

require (
	github.com/gorilla/websocket v1.5.3 // indirect
	golang.org/x/net v0.58.0 // indirect
	golang.org/x/sync v0.25.0 // indirect
)
