import com.rabbitmq.client.AMQP.BasicProperties;
import com.rabbitmq.client.Channel;
import com.rabbitmq.client.Connection;
import com.rabbitmq.client.ConnectionFactory;
import com.rabbitmq.client.Delivery;
import java.io.IOException;
import java.util.Map;
import java.util.Objects;
import java.util.concurrent.BlockingQueue;
import java.util.concurrent.LinkedBlockingQueue;

/** What the Java client's jobs share. */
class Job {
    static final String NAME = System.getenv("JOB_NAME");

    /** A consumer whose deliveries are taken one at a time. An empty tag is left to the broker. */
    static class Inbox {
        final BlockingQueue<Delivery> deliveries = new LinkedBlockingQueue<>();
        final String tag;

        Inbox(Channel channel, String queue, boolean autoAck, String tag, Map<String, Object> arguments) throws IOException {
            this.tag = channel.basicConsume(queue, autoAck, tag, false, false, arguments,
                    (consumer, delivery) -> deliveries.add(delivery), consumer -> {});
        }

        Inbox(Channel channel, String queue, boolean autoAck) throws IOException {
            this(channel, queue, autoAck, "", null);
        }

        Delivery take() throws InterruptedException {
            return deliveries.take();
        }
    }

    static Connection connect() throws Exception {
        var factory = new ConnectionFactory();
        factory.setUri(System.getenv("AMQP_URL"));
        // Recovery would hide a connection that the broker dropped.
        factory.setAutomaticRecoveryEnabled(false);
        return factory.newConnection();
    }

    static BasicProperties.Builder properties() {
        return new BasicProperties.Builder();
    }

    static void expect(String what, Object got, Object want) {
        if (!Objects.deepEquals(got, want)) {
            throw new AssertionError(what + ": got " + got + ", want " + want);
        }
    }
}
