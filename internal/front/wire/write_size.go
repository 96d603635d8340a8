package wire

// A write may hold fullWriteBytes if memory is plentiful, and smallWriteBytes if there
// is none to spare. It counts for writeCost times that, since a borrowed body keeps
// its neighbours in memory too.
const (
	smallWriteBytes, fullWriteBytes = 32 << 10, 1 << 20
	writeCost                       = 2
)

// WriteSize is how much one write may hold. A client that stops reading holds it for long.
type WriteSize struct {
	// Gathered bounds what is copied together, and Borrowed the bodies that are not.
	// A body of Body bytes or more must stay in its file.
	Gathered, Borrowed, Body int

	budget  *Budget
	granted int64
}

// NewWriteSize returns the small size, which any connection may have.
func NewWriteSize(budget *Budget) WriteSize {
	s := WriteSize{budget: budget}
	s.set(smallWriteBytes)
	return s
}

func (s *WriteSize) set(bytes int) {
	parts := fullWriteBytes / bytes
	s.Gathered, s.Borrowed, s.Body = WriteTargetBytes/parts, MaxBorrowedBytes/parts, bytes/2
}

// Enlarge takes what the budget can spare, until Release.
func (s *WriteSize) Enlarge() {
	if s.granted > 0 {
		return
	}
	s.granted = s.budget.TakeSome(writeCost*2*smallWriteBytes, writeCost*fullWriteBytes)
	if s.granted > 0 {
		s.set(int(s.granted / writeCost))
	}
}

// Release goes back to the small size.
func (s *WriteSize) Release() {
	if s.granted > 0 {
		s.budget.Release(s.granted)
		*s = NewWriteSize(s.budget)
	}
}
