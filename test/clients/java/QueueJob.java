import com.rabbitmq.client.Connection;
import java.math.BigDecimal;
import java.util.Date;
import java.util.List;
import java.util.Map;
import java.util.Random;
import java.util.concurrent.CompletableFuture;

/** The queue job, through the Java client. */
class QueueJob extends Job {
    static final String DEAD = NAME + ".dead";
    static final String REPLY_TO = "amq.rabbitmq.reply-to";
    static final Map<String, Object> HEADERS = Map.of(
            "byte", (byte) -3, "short", (short) -300, "large", 1L << 40, "ratio", 0.5f, "price", new BigDecimal("1.25"),
            "time", new Date(1_600_000_000_000L), "list", List.of(1, 2L), "table", Map.of("flag", true));

    public static void main(String[] args) throws Exception {
        try (var connection = connect()) {
            run(connection);
        }
    }

    static void run(Connection connection) throws Exception {
        var channel = connection.createChannel();
        channel.exchangeDeclare(NAME, "topic", false, true, null);
        channel.queueDeclare(DEAD, false, true, false, null);
        channel.queueDeclare(NAME, true, false, false, Map.of("x-dead-letter-exchange", "", "x-dead-letter-routing-key", DEAD));
        channel.queueBind(NAME, NAME, "work.*");

        channel.confirmSelect();
        var returned = new CompletableFuture<String>();
        channel.addReturnListener(message -> returned.complete(message.getReplyCode() + " " + new String(message.getBody())));
        byte[] first = "first".getBytes(), large = new byte[1 << 20], last = "last".getBytes();
        new Random(1).nextBytes(large);
        var bodies = List.of(first, new byte[0], large, last);
        for (var body : bodies) {
            channel.basicPublish(NAME, "work.new", true, properties().deliveryMode(2).headers(HEADERS).build(), body);
        }
        channel.basicPublish(NAME, "play.new", true, null, "lost".getBytes());
        channel.waitForConfirmsOrDie();
        expect("return", returned.getNow(null), "312 lost");

        channel.basicQos(1);
        var work = new Inbox(channel, NAME, false);
        long firstTag = work.take().getEnvelope().getDeliveryTag();
        expect("messages held back by prefetch", channel.messageCount(NAME), 3L);
        channel.basicNack(firstTag, false, true);
        for (var sent : bodies) {
            var message = work.take();
            expect("body", message.getBody(), sent);
            expect("redelivered", message.getEnvelope().isRedeliver(), sent == first);
            HEADERS.forEach((name, value) -> expect("header " + name, message.getProperties().getHeaders().get(name), value));
            if (sent == last) {
                channel.basicReject(message.getEnvelope().getDeliveryTag(), false);
            } else {
                channel.basicAck(message.getEnvelope().getDeliveryTag(), false);
            }
        }

        var letter = new Inbox(channel, DEAD, true).take();
        var death = (Map<?, ?>) ((List<?>) letter.getProperties().getHeaders().get("x-death")).get(0);
        expect("dead letter", letter.getBody(), last);
        expect("x-death", List.of(death.get("reason").toString(), death.get("queue").toString(), death.get("count")),
                List.of("rejected", NAME, 1L));

        var caller = connection.createChannel();
        var replies = new Inbox(caller, REPLY_TO, true);
        caller.basicPublish("", NAME, properties().replyTo(REPLY_TO).correlationId("7").build(), "ping".getBytes());
        var request = work.take();
        channel.basicPublish("", request.getProperties().getReplyTo(),
                properties().correlationId(request.getProperties().getCorrelationId()).build(), "pong".getBytes());
        channel.basicAck(request.getEnvelope().getDeliveryTag(), false);
        var reply = replies.take();
        expect("reply", new String(reply.getBody()) + " " + reply.getProperties().getCorrelationId(), "pong 7");
        channel.basicCancel(work.tag);

        var transaction = connection.createChannel();
        transaction.txSelect();
        transaction.basicPublish("", NAME, null, "rolled back".getBytes());
        transaction.txRollback();
        transaction.basicPublish("", NAME, null, "committed".getBytes());
        transaction.txCommit();
        expect("get after the transaction", new String(channel.basicGet(NAME, true).getBody()), "committed");

        expect("messages left", channel.queueDelete(NAME).getMessageCount(), 0);
    }
}
