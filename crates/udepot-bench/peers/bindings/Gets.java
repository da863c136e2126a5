import java.nio.ByteBuffer;
import java.nio.file.Path;
import java.util.function.IntUnaryOperator;
import udepot.OpenOptions;
import udepot.Store;

/** As gets.c, through the jar. With -Ddirect=true, values go into a direct buffer. */
final class Gets {
    private Gets() {}

    public static void main(String[] arguments) {
        ByteBuffer[] keys = new ByteBuffer[Integer.parseInt(arguments[1])];
        for (int number = 0; number < keys.length; number++) {
            keys[number] = ByteBuffer.allocate(Long.BYTES).putLong(0, number);
        }
        int length = Integer.parseInt(arguments[2]);
        double seconds = Double.parseDouble(arguments[3]);
        ByteBuffer into = ByteBuffer.allocateDirect(length);
        OpenOptions options = new OpenOptions().readOnly(true).readCache(64 << 20);
        try (Store store = Store.open(Path.of(arguments[0]), options)) {
            IntUnaryOperator get = Boolean.getBoolean("direct")
                    ? number -> store.get(keys[number], into.clear())
                    : number -> store.get(keys[number].array()).length;
            time(get, keys.length, length, seconds);
            System.out.println(time(get, keys.length, length, seconds));
        }
    }

    private static String time(IntUnaryOperator get, int keys, int length, double seconds) {
        long start = System.nanoTime();
        long gets = 0;
        for (; System.nanoTime() - start < seconds * 1e9; gets += keys) {
            for (int number = 0; number < keys; number++) {
                if (get.applyAsInt(number) != length) {
                    throw new IllegalStateException("a value is wrong");
                }
            }
        }
        return gets + " " + (System.nanoTime() - start) / 1e9;
    }
}
