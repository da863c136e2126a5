package udepot;

import java.util.Iterator;
import java.util.NoSuchElementException;
import java.util.function.BiFunction;

/**
 * One pass through a pool, in no order, or through a range, in order. Its keys are of one moment. After
 * {@link UdepotException.Damaged}, the rest follow. A store allows 256 at once and a connection 32,
 * so close one that has not ended. It is for one thread.
 *
 * @param <T> a key, or a key and its value
 */
public final class Scan<T> implements Iterable<T>, AutoCloseable {
    private final Native handle;
    private final BiFunction<byte[], byte[], T> convert;
    private final Page page = new Page();
    private boolean hasEnded;

    Scan(Native handle, BiFunction<byte[], byte[], T> convert) {
        this.handle = handle;
        this.convert = convert;
    }

    /** Goes on from where the scan is. */
    @Override
    public Iterator<T> iterator() {
        return new Iterator<>() {
            @Override
            public boolean hasNext() {
                if (!page.isEmpty() && handle.isStoreClosed()) {
                    throw new UdepotException.Closed("the store is closed");
                }
                if (page.isEmpty() && !hasEnded) {
                    page.set(handle.next(handle.id));
                    if (page.isEmpty()) {
                        hasEnded = true;
                        handle.release();
                    }
                }
                return !hasEnded;
            }

            @Override
            public T next() {
                if (!hasNext()) {
                    throw new NoSuchElementException();
                }
                return page.take(convert);
            }
        };
    }

    @Override
    public void close() {
        page.set(null);
        handle.release();
    }
}
