package config

// matchGlob reports whether all of name matches pattern, where * is any run of
// characters and ? is any one. Unlike path.Match it gives slashes, brackets and
// backslashes no meaning, since queue names are full of them.
func matchGlob(pattern, name string) bool {
	want, have := []rune(pattern), []rune(name)
	// Only the latest star ever needs to take more, so the work is quadratic at worst.
	star, starEnd := -1, 0
	w, h := 0, 0
	for h < len(have) {
		switch {
		case w < len(want) && want[w] == '*':
			star, starEnd = w, h
			w++
		case w < len(want) && (want[w] == '?' || want[w] == have[h]):
			w++
			h++
		case star >= 0:
			starEnd++
			w, h = star+1, starEnd
		default:
			return false
		}
	}
	for w < len(want) && want[w] == '*' {
		w++
	}
	return w == len(want)
}
