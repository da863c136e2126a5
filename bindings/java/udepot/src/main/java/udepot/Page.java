package udepot;

import java.nio.ByteBuffer;
import java.util.Arrays;
import java.util.function.BiFunction;

/** The items of a scan that one native call has given, and that are yet to be taken. */
final class Page {
    /** A key and its value. A lone value may be large, so it comes in an array of its own. */
    private byte[][] lone;
    /** Keys and values in turn, each after its length. A scan of keys has empty values. */
    private ByteBuffer packed;

    /** Takes either form from the library. Null leaves the page empty. */
    void set(Object items) {
        lone = items instanceof byte[][] pair ? pair : null;
        packed = items instanceof byte[] bytes ? ByteBuffer.wrap(bytes) : null;
    }

    boolean isEmpty() {
        return lone == null && (packed == null || !packed.hasRemaining());
    }

    /** Removes the first item, which must exist. */
    <T> T take(BiFunction<byte[], byte[], T> convert) {
        byte[][] pair = lone == null ? new byte[][] {takeArray(), takeArray()} : lone;
        lone = null;
        return convert.apply(pair[0], pair[1]);
    }

    private byte[] takeArray() {
        int length = packed.getInt();
        int start = packed.position();
        packed.position(start + length);
        return Arrays.copyOfRange(packed.array(), start, start + length);
    }
}
