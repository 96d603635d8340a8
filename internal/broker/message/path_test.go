package message

import "testing"

func TestWhatIsNoHopIsPassedOver(t *testing.T) {
	first, last, count := Ends([]byte("x  AAAAAAAAAA AAAAAAAAAA:zz-3 BBBBBBBBBB?1 BBBBBBBBBB:-1 BBBBBBBBBB:1-x! BBBBBBBBBB:zzzzzzzzzzzzzz CCCCCCCCCC.a"))
	if got := string(last.AppendTo(first.AppendTo(nil))); count != 2 || got != "AAAAAAAAAA:zz-3 CCCCCCCCCC.a" {
		t.Errorf("got %d hops, with the ends %q", count, got)
	}
}
