package amqp091

import "runnel/amqp"

// library is what the broker allows for in a client library.
type library struct {
	// dialect has the integer types that it reads correctly in headers.
	dialect amqp.Dialect
	// adjustsPrefetch says that it is Celery's, which raises the prefetch of its
	// running consumers by one for each task that it holds until later.
	adjustsPrefetch bool
	// handlesAsItReads says that it calls the handler as it reads. Others buffer
	// deliveries, and drop them at a close.
	handlesAsItReads bool
}

// libraryOf knows a library by the client properties that it sends by default.
func libraryOf(properties amqp.Table) library {
	value, _ := properties.Lookup("product")
	product, _ := value.Bytes()
	switch string(product) {
	case "py-amqp":
		return library{dialect: amqp.DialectSpecification, adjustsPrefetch: true}
	case "Pika Python Client Library":
		return library{dialect: amqp.DialectSpecification}
	case "amqp-client.js":
		return library{dialect: amqp.DialectRabbitMQ, handlesAsItReads: true}
	case "Bunny":
		return library{dialect: amqp.DialectLong}
	case "RabbitMQ": // the Java client, and the .NET one, whose programs see the widths
		value, _ = properties.Lookup("platform")
		if platform, _ := value.Bytes(); string(platform) == "Java" {
			return library{dialect: amqp.DialectSigned}
		}
	}
	return library{dialect: amqp.DialectRabbitMQ}
}

// appendReadable appends properties in the client's dialect. If wider numbers
// leave no room in a frame, those that most libraries read are the best there is.
func (c *client) appendReadable(dst []byte, properties amqp.Properties) amqp.Properties {
	readable := properties.AppendInDialect(dst, c.library.dialect)
	if propertiesAt+len(readable)+streamHeadersBytes >= c.frameMax {
		return properties.AppendInDialect(readable[:len(dst)], amqp.DialectRabbitMQ)
	}
	return readable
}
