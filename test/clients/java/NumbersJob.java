import java.util.List;
import java.util.stream.Collectors;

/** The numbers job, through the Java client. */
class NumbersJob extends Job {
    public static void main(String[] arguments) throws Exception {
        try (var connection = connect()) {
            var message = connection.createChannel().basicGet(NAME, true);
            var numbers = (List<?>) message.getProps().getHeaders().get("numbers");
            expect("numbers", numbers.stream().map(String::valueOf).collect(Collectors.joining(" ")), new String(message.getBody()));
        }
    }
}
