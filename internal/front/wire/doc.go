// Package wire is what all protocols share: the list of ports, TLS, a client's
// socket with its pooled input and output, and the limits on connections and on
// their memory. It knows no protocol.
//
// Its one lock, Limits.mu, is a leaf.
package wire
