package udepot;

import java.lang.ref.Cleaner;
import java.nio.ByteBuffer;
import java.util.concurrent.atomic.AtomicBoolean;

/**
 * The number of a pool or a scan in the native library, which is released once this is garbage.
 * The methods are not static, so that it cannot become garbage during one.
 */
final class Native {
    private static final Cleaner CLEANER = Cleaner.create();

    static {
        Library.load();
    }

    final long id;
    private final Cleaner.Cleanable cleanable;
    /** Shared by everything that comes from one store. */
    private final AtomicBoolean isStoreClosed;
    private boolean hasEnded;

    /** The handle of a store that was just opened. */
    Native(long id) {
        this(id, new AtomicBoolean());
    }

    private Native(long id, AtomicBoolean isStoreClosed) {
        this.id = id;
        this.isStoreClosed = isStoreClosed;
        this.cleanable = CLEANER.register(this, () -> release(id));
    }

    /** The handle for a number that a call on this handle has given. */
    Native adopt(long child) {
        return new Native(child, isStoreClosed);
    }

    boolean isStoreClosed() {
        return isStoreClosed.get();
    }

    void closeStore() {
        try {
            close(id);
        } finally {
            isStoreClosed.set(true);
        }
    }

    void release() {
        cleanable.clean();
    }

    /** Ends a snapshot or a transaction for all of its pools, and releases its number. */
    synchronized void end() {
        if (!hasEnded) {
            hasEnded = true;
            close(id);
            release();
        }
    }

    private static native void release(long id);

    /** The options are names and values in turn. */
    static native long open(String path, String[] options);

    static native long connect(String addresses, String[] options);

    private native void close(long id);

    /** Unless it is null, {@code about} gets the version, the flags and the expiry. */
    native byte[] get(long id, byte[] key, long[] about);

    /** Gives the value's length, or -1. It copies the value only if that fits. */
    native int getDirect(long id, byte[] key, ByteBuffer into, int start, int end);

    native byte[][] getMany(long id, byte[][] keys);

    native boolean contains(long id, byte[] key);

    native long put(
            long id, byte[] key, byte[] value, int condition, long version, long ttlMs, int flags);

    native long putDirect(
            long id, byte[] key, ByteBuffer value, int start, int end,
            int condition, long version, long ttlMs, int flags);

    native boolean delete(long id, byte[] key, int condition, long version);

    native boolean touch(long id, byte[] key, long ttlMs);

    /** Each operation has a key and a value, and five numbers: its action, and those of a put. */
    native long[] apply(long id, byte[][] pairs, long[] numbers);

    native long scan(long id, byte[] prefix, boolean hasValues);

    /** A null key is no bound, and a negative limit is none. */
    native long range(
            long id, byte[] prefix, byte[] start, byte[] end, byte[] after,
            boolean isReversed, long limit, boolean hasValues);

    native long increment(long id, byte[] key, long amount);

    native long snapshot(long id);

    native long begin(long id);

    native void commit(long id);

    native void rollback(long id);

    native void restart(long id);

    native void setOrdered(long id, boolean isOrdered);

    /** Gives what {@link Page} takes, or null at the end. */
    native Object next(long id);

    native long pool(long id, String name);

    /** A negative quota is none. */
    native long createPool(long id, String name, long quota);

    native void dropPool(long id, String name);

    native PoolInfo info(long id);

    native Object[] pools(long id);

    native void clear(long id);

    native void flush(long id);

    native void grow(long id, long capacity);

    native long[] usage(long id);
}
