// Runnel is an AMQP 0-9-1 and MQTT broker with streams, for small machines.
package main

import (
	"os"

	"runnel/internal/cli"
)

func main() {
	os.Exit(cli.Main(os.Args[1:]))
}
