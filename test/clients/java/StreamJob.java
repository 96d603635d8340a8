import com.rabbitmq.client.Connection;
import java.util.Date;
import java.util.List;
import java.util.Map;

/** The stream job, through the Java client. */
class StreamJob extends Job {
    static Connection connection;

    public static void main(String[] args) throws Exception {
        connection = connect();
        try {
            publish();
            check();
        } finally {
            connection.close();
        }
    }

    static void publish() throws Exception {
        var channel = connection.createChannel();
        channel.queueDeclare(NAME, true, false, false, Map.of("x-queue-type", "stream"));
        channel.confirmSelect();
        for (int offset = 1; offset <= 10; offset++) {
            var colour = new String[] {null, "red", "blue"}[offset % 3];
            Map<String, Object> headers = colour == null ? null : Map.of("x-stream-filter-value", colour);
            channel.basicPublish("", NAME, properties().headers(headers).build(), bodyOf(offset));
        }
        channel.waitForConfirmsOrDie();
    }

    static void check() throws Exception {
        expectOffsets("", Map.of("x-stream-offset", "first"), 1, 2, 3, 4, 5, 6, 7, 8, 9, 10);
        expectOffsets("", Map.of("x-stream-offset", 7L), 7, 8, 9, 10);
        expectOffsets("", Map.of("x-stream-offset", -2), 9, 10);
        expectOffsets("", Map.of("x-stream-offset", new Date(1_600_000_000_000L)), 1, 2);

        expectOffsets("", Map.of("x-stream-filter", "red"), 1, 4, 7, 10);
        expectOffsets("", Map.of("x-stream-filter", List.of("red", "blue")), 1, 2, 4, 5, 7, 8, 10);
        expectOffsets("", Map.of("x-stream-filter", "blue", "x-stream-match-unfiltered", true), 2, 3, 5, 6, 8, 9);

        expectOffsets("reader", Map.of(), 1, 2, 3, 4);
        expectOffsets("reader", Map.of(), 5, 6);
        expectOffsets("reader", Map.of("x-stream-offset", "first", "x-stream-automatic-offset-tracking", true), 7, 8);

        var madeUpTag = expectOffsets("", Map.of(), 1, 2, 3, 4);
        expectOffsets(madeUpTag, Map.of(), 1, 2);
    }

    /** Consumes and acknowledges that many messages, and returns the consumer's tag. */
    static String expectOffsets(String tag, Map<String, Object> arguments, long... offsets) throws Exception {
        var channel = connection.createChannel();
        channel.basicQos(3);
        var inbox = new Inbox(channel, NAME, false, tag, arguments);
        for (long offset : offsets) {
            var message = inbox.take();
            expect("offset with tag '" + tag + "' and " + arguments, message.getProperties().getHeaders().get("x-stream-offset"), offset);
            expect("body", message.getBody(), bodyOf(offset));
            channel.basicAck(message.getEnvelope().getDeliveryTag(), false);
        }
        channel.close();
        return inbox.tag;
    }

    static byte[] bodyOf(long offset) {
        return String.format("%10000d", offset).getBytes();
    }
}
