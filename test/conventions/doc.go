// Package conventions holds only tests, of the source code itself: that the
// importable packages keep their API, and that imports run one way.
package conventions
