package systemd

import (
	"fmt"
	"os"
	"strings"
	"testing"
)

// The tests in test/ pass real sockets.
func TestSocketNames(t *testing.T) {
	self := fmt.Sprint(os.Getpid())
	for _, c := range []struct{ pid, count, names, want, wantError string }{
		{pid: "", count: "", want: ""},
		{pid: self + "0", count: "1", want: ""},
		{pid: self, count: "0", want: ""},
		{pid: self, count: "2", want: "amqp amqp"},
		{pid: self, count: "4", names: "http:runnel.socket:unknown:amqp", want: "http amqp amqp amqp"},
		{pid: self, count: "1", names: "mqtt", wantError: `named "mqtt"; set its FileDescriptorName to one of amqp, http`},
		{pid: self, count: "1", names: "amqp:http", wantError: "2 names, but LISTEN_FDS is 1"},
		{pid: self, count: "", wantError: "from 0 to 64"},
		{pid: self, count: "-1", wantError: "from 0 to 64"},
		{pid: self, count: "65", wantError: "from 0 to 64"},
	} {
		env := environment{"LISTEN_PID": c.pid, "LISTEN_FDS": c.count, "LISTEN_FDNAMES": c.names}
		names, err := socketNames(env.get, []string{"amqp", "http"})
		if strings.Join(names, " ") != c.want || (err != nil) != (c.wantError != "") || !strings.Contains(fmt.Sprint(err), c.wantError) {
			t.Errorf("%+v: got %q and error %v", c, names, err)
		}
	}
}
