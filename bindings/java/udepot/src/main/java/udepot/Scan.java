package udepot;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.Function;

/**
 * One pass through a pool, in no order, or through a range, in order. Its keys are of one moment. After
 * {@link UdepotException.Damaged}, the rest follow. A store allows 256 at once and a connection 32,
 * so close one that has not ended. It is for one thread.
 *
 * @param <T> a key, or a key and its value
 */
public final class Scan<T> implements Iterable<T>, AutoCloseable {
    private final Native handle;
    private final Function<byte[][], T> convert;
    private byte[][] ahead;
    private boolean hasEnded;

    Scan(long id, Function<byte[][], T> convert) {
        this.handle = new Native(id);
        this.convert = convert;
    }

    /** Goes on from where the scan is. */
    @Override
    public Iterator<T> iterator() {
        return new Iterator<>() {
            @Override
            public boolean hasNext() {
                if (ahead == null && !hasEnded) {
                    ahead = handle.next(handle.id);
                    if (ahead == null) {
                        hasEnded = true;
                        handle.release();
                    }
                }
                return ahead != null;
            }

            @Override
            public T next() {
                if (!hasNext()) {
                    throw new NoSuchElementException();
                }
                T item = convert.apply(ahead);
                ahead = null;
                return item;
            }
        };
    }

    @Override
    public void close() {
        ahead = null;
        handle.release();
    }
}
