// Package systemd holds the files that make runnel a service. The Debian
// packages and "runnel install" both take them from here.
package systemd

import _ "embed" // for go:embed

var (
	// Service is runnel.service. It runs /usr/bin/runnel.
	//go:embed runnel.service
	Service string

	// Socket is runnel.socket, which is not enabled unasked.
	//go:embed runnel.socket
	Socket string

	// User describes the service's user to systemd-sysusers.
	//go:embed runnel.sysusers
	User string

	// Config is the first /etc/runnel/config.toml. It repeats no default, so
	// that an upgrade seldom has to ask which version of it to keep.
	//go:embed config.toml
	Config string
)
