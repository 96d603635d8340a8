package amqp

import "testing"

func TestErrorTextStartsWithTheCodesName(t *testing.T) {
	for want, err := range map[string]error{
		"PRECONDITION_FAILED - tag 7": Errorf(PreconditionFailed, "tag %d", 7),
		"999 - private":               Errorf(999, "private"),
	} {
		if err.Error() != want {
			t.Errorf("got %q, want %q", err, want)
		}
	}
}

func TestOnlyHardErrorsCloseTheConnection(t *testing.T) {
	soft := map[ReplyCode]bool{200: true, 311: true, 312: true, 313: true, 403: true, 404: true, 405: true, 406: true}
	for code := range replyCodeNames {
		if code.ClosesConnection() == soft[code] {
			t.Errorf("%v: ClosesConnection() = %v", code, code.ClosesConnection())
		}
	}
}
