package queue

// ArgumentNames returns those of all the arguments that a queue or a stream knows, in order.
func ArgumentNames() []string { return namesWhere(func(*argument) bool { return true }) }
