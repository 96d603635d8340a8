// Package settings says what the arguments of a queue or an exchange mean. It has the
// one table of a queue's arguments, and resolves them with an operator's changes, the
// policies and the config into a value that never changes. It does no I/O.
package settings
