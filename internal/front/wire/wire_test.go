package wire

import (
	"io"
	"net"
	"testing"

	"runnel/internal/config"
)

func TestAFewConnectionsPastTheLimitStayToBeRefused(t *testing.T) {
	limits := NewLimits(config.Limits{MaxConnections: 1})
	expect := func(wantOver, wantOK bool) {
		t.Helper()
		over, ok := limits.Admit()
		if over != wantOver || ok != wantOK {
			t.Fatalf("got over the limit %v and ok %v, want %v and %v", over, ok, wantOver, wantOK)
		}
	}
	expect(false, true)
	expect(true, true)
	expect(true, true)
	expect(true, false)
	limits.Leave(true)
	expect(true, true)
	limits.Leave(false)
	expect(false, true)
}

// A protocol need not put bytes of its own between bodies, or after the last.
func TestBorrowedBodiesAreWrittenInTheirPlaces(t *testing.T) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	defer listener.Close()
	client, err := net.Dial("tcp", listener.Addr().String())
	if err != nil {
		t.Fatal(err)
	}
	defer client.Close()
	socket, err := listener.Accept()
	if err != nil {
		t.Fatal(err)
	}
	var borrowed Borrowed
	borrowed.Insert(1, []byte("one"))
	borrowed.Insert(1, []byte("two"))
	borrowed.Insert(2, []byte("three"))
	if err := borrowed.Flush(&NewConn(socket, new(Limits)).Out, []byte("<>")); err != nil {
		t.Fatal(err)
	}
	socket.Close()
	got, err := io.ReadAll(client)
	if want := "<onetwo>three"; string(got) != want || err != nil {
		t.Errorf("got %q and %v, want %q", got, err, want)
	}
}
