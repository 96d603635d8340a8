package vfs

// Seam lets runnel choose the file system of an importable package, which must
// not mention [FS]. That package embeds it in its options under an unexported
// name. The zero value stands for the real file system.
type Seam struct{ fsys FS }

func (s *Seam) seam() *Seam { return s }

// seamed is a pointer to the options T, which embed a [Seam].
type seamed[T any] interface {
	*T
	seam() *Seam
}

// On returns the options with fsys as their file system.
func On[T any, P seamed[T]](fsys FS, options T) T {
	P(&options).seam().fsys = fsys
	return options
}

// Behind returns the file system that was chosen with [On].
func Behind(s Seam) FS {
	if s.fsys == nil {
		return OS{}
	}
	return s.fsys
}
