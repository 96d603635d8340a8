package vfs

// OverwriteInPlace asks that writing over a file's bytes need no free space,
// which on btrfs it otherwise does. The file must be empty.
func OverwriteInPlace(file File) {
	if opened, isReal := file.(osFile); isReal {
		opened.disableCopyOnWrite()
	}
}

// CopiesOnWrite reports whether a file would gain by being made anew with [OverwriteInPlace].
func CopiesOnWrite(fsys FS, path string) bool {
	file, err := fsys.Open(path, Read)
	if err != nil {
		return false
	}
	defer file.Close()
	opened, isReal := file.(osFile)
	if !isReal {
		return false
	}
	_, found := opened.copyOnWriteFlags()
	return found
}
