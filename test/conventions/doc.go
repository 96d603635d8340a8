// Package conventions holds only tests, of the source code itself: that the
// importable packages keep their API, that imports run one way, and that the
// manual's links lead somewhere.
package conventions
