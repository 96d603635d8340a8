// Package dist tests a release: the files that "make dist" has written to dist/,
// and the other ways to install. "make test-dist" runs it, with the build tag
// dist. Everything is installed into temporary folders.
package dist
