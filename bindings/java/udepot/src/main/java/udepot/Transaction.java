package udepot;

import static java.util.Objects.requireNonNull;

import java.util.function.Function;

/**
 * A serializable transaction over any pools. Its reads see its own writes. Any call may throw
 * {@link UdepotException.Conflict}: let that pass, so that {@link Pool#transaction} tries again.
 */
public final class Transaction extends PoolReader {
    Transaction(Native handle) {
        super(handle);
    }

    /** The same transaction, for the pool of this name. */
    public Transaction pool(String name) {
        return new Transaction(handle.adopt(handle.pool(handle.id, requireNonNull(name))));
    }

    /** Has the commit store a value of up to 1 MiB. */
    public void put(byte[] key, byte[] value) {
        put(key, value, PutOptions.DEFAULT);
    }

    /** The same with an expiry, flags, or a condition that is checked now. */
    public void put(byte[] key, byte[] value, PutOptions options) {
        handle.put(handle.id, requireNonNull(key), requireNonNull(value),
                options.condition.code, options.condition.version, options.ttlMs, options.flags);
    }

    /** Has the commit delete a key, if it is present. It does not read the key. */
    public void delete(byte[] key) {
        handle.delete(handle.id, requireNonNull(key), Condition.ALWAYS.code, 0);
    }

    /** As {@link Pool#increment}. */
    public long increment(byte[] key, long amount) {
        return handle.increment(handle.id, requireNonNull(key), amount);
    }

    <T> T run(Function<Transaction, T> body) {
        try {
            while (true) {
                try {
                    T result = attempt(body);
                    handle.commit(handle.id);
                    return result;
                } catch (UdepotException.Conflict conflict) {
                    handle.restart(handle.id);
                }
            }
        } finally {
            handle.end();
        }
    }

    /** An exception of the body counts only if what led to it was true. */
    private <T> T attempt(Function<Transaction, T> body) {
        try {
            return body.apply(this);
        } catch (RuntimeException failure) {
            try {
                handle.rollback(handle.id);
            } catch (UdepotException.Conflict conflict) {
                throw conflict;
            } catch (UdepotException other) {
                failure.addSuppressed(other);
            }
            throw failure;
        }
    }
}
