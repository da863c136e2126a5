package udepot;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.time.Duration;
import java.util.function.Function;

/** A key space of a {@link Store}. It works until its store is closed. */
public sealed class Pool extends PoolReader permits Store {
    Pool(Native handle) {
        super(handle);
    }

    /** Stores a value, and returns its version. */
    public long put(byte[] key, byte[] value) {
        return put(key, value, PutOptions.DEFAULT);
    }

    /** The same with a condition, an expiry or flags. */
    public long put(byte[] key, byte[] value, PutOptions options) {
        return handle.put(handle.id, requireNonNull(key), requireNonNull(value),
                options.condition.code, options.condition.version, options.ttlMs, options.flags);
    }

    /**
     * Stores what remains of {@code value} under what remains of {@code key}, and returns its
     * version. Their positions stay. Nothing may change a direct buffer meanwhile.
     */
    public long put(ByteBuffer key, ByteBuffer value) {
        return put(key, value, PutOptions.DEFAULT);
    }

    /** The same with a condition, an expiry or flags. */
    public long put(ByteBuffer key, ByteBuffer value, PutOptions options) {
        if (!value.isDirect()) {
            return put(remaining(key), remaining(value), options);
        }
        return handle.putDirect(handle.id, remaining(key), value, value.position(), value.limit(),
                options.condition.code, options.condition.version, options.ttlMs, options.flags);
    }

    /** Deletes a key, and returns whether it was present. */
    public boolean delete(byte[] key) {
        return delete(key, Condition.ALWAYS);
    }

    /** The same with a condition. */
    public boolean delete(byte[] key, Condition condition) {
        return handle.delete(handle.id, requireNonNull(key), condition.code, condition.version);
    }

    /** Has a key stay for {@code ttl} from now, and returns whether it was present. */
    public boolean touch(byte[] key, Duration ttl) {
        return handle.touch(handle.id, requireNonNull(key), Checks.milliseconds("the ttl", ttl));
    }

    /** Has a key stay for ever, and returns whether it was present. */
    public boolean persist(byte[] key) {
        return handle.touch(handle.id, requireNonNull(key), 0);
    }

    /**
     * Carries out all of a batch or none of it, even across a crash.
     *
     * @return for each operation, the version that its key has afterwards, or 0
     */
    public long[] apply(Batch batch) {
        return batch.applyTo(handle);
    }

    /** Adds to a key's decimal number atomically, and returns the sum. Absent counts as 0. */
    public long increment(byte[] key, long amount) {
        return handle.increment(handle.id, requireNonNull(key), amount);
    }

    /** Every pool as it is now, starting on this one. Close it soon. */
    public Snapshot snapshot() {
        return new Snapshot(handle.adopt(handle.snapshot(handle.id)));
    }

    /**
     * Runs {@code body} in a transaction, commits its writes, and returns its result. After a
     * conflict it runs again, up to 64 times in all, so it should do nothing that cannot be
     * repeated. If it throws, nothing is written.
     */
    public <T> T transaction(Function<Transaction, T> body) {
        return new Transaction(handle.adopt(handle.begin(handle.id))).run(body);
    }

    /** Gives the pool an order, for ranges, or removes it. The pool goes on serving. */
    public void setOrdered(boolean isOrdered) {
        handle.setOrdered(handle.id, isOrdered);
    }

    /** Removes every key, with one small write. */
    public void clear() {
        handle.clear(handle.id);
    }

    /** The pool's state. */
    public PoolInfo info() {
        return handle.info(handle.id);
    }
}
