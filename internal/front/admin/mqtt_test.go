package admin

import (
	"net"

	"runnel/internal/front/mqtt"
	"runnel/test/support/mqtttest"
	"runnel/test/support/testenv"
)

// leaveMQTTSession makes one with a backlog.
func (r *rig) leaveMQTTSession() {
	server := mqtt.New(r.broker, mqtt.Options{Config: r.config, Logger: r.Logger})
	defer server.Shutdown()
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	r.must(err)
	defer listener.Close()
	go func() {
		if socket, err := listener.Accept(); err == nil {
			server.Take(socket)
		}
	}()
	client := mqtttest.Options{Addr: listener.Addr().String(), Version: mqtttest.V311, User: "guest", Password: "guest"}.Persistent("archive")
	client.Connect(r).Subscribe("t", 1).Disconnect()
	testenv.Eventually(r, "the client to leave", func() bool { return server.Totals().Connections == 0 })
	r.send("POST /api/publish/%2F/amq.topic/t", "1").expect(200)
}
