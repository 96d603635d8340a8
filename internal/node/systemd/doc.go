// Package systemd is a service's side of systemd's protocols: notifications and
// the watchdog (sd_notify(3)), inherited sockets (sd_listen_fds(3)), and the
// memory limit of its control group. Outside systemd it finds nothing, and
// sends nothing.
package systemd
