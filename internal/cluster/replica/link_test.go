package replica

import (
	"net"
	"strings"
	"testing"
)

func TestNodeThatCallsItselfIsToldSo(t *testing.T) {
	t.Parallel()
	own, err := testCredentials()
	must(t, err)
	other, err := NewCredentials(testSecret)
	must(t, err)
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	must(t, err)
	defer listener.Close()
	port := NewPort(own, quiet, func(string) (*Leader, func(net.Conn)) { return nil, nil })
	for want, caller := range map[string]*Credentials{"this very node": own, "not the leader": other} {
		go func() {
			if socket, err := listener.Accept(); err == nil {
				port.Take(socket)
			}
		}()
		_, _, err := caller.dial(t.Context(), listener.Addr().String(), greeting{Purpose: purposeFollow})
		if err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("got %v, want %q", err, want)
		}
	}
}
