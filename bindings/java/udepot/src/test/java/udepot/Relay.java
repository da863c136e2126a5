package udepot;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.nio.file.Path;
import java.time.Duration;
import java.util.Arrays;

/** Checks what the others left in a store, and leaves its own: Relay PATH [WRITER...]. */
final class Relay {
    private static final byte[] VALUE = {0, -1, '\n'};
    private static final int FLAGS = 0x80000001;

    private Relay() {}

    public static void main(String[] arguments) {
        try (var store = Store.open(Path.of(arguments[0]))) {
            var pool = store.pool("relais-é-📦");
            for (var writer : Arrays.copyOfRange(arguments, 1, arguments.length)) {
                var item = pool.getItem(writer.getBytes(UTF_8));
                var isRight = Arrays.equals(item.value(), VALUE) && item.flags() == FLAGS;
                if (!isRight || item.expiry().isEmpty()) {
                    throw new AssertionError(writer);
                }
            }
            var options = PutOptions.DEFAULT.withFlags(FLAGS).withTtl(Duration.ofDays(1));
            pool.put("java".getBytes(UTF_8), VALUE, options);
        }
    }
}
