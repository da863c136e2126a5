package udepot;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.LongStream;
import java.util.stream.Stream;

/**
 * Writes for {@link Pool#apply}, which may come to 2 MiB, with 80 bytes for each. Every condition
 * is judged on the pool as it is before the batch. It copies its arrays, and is for one thread.
 */
public final class Batch {
    private static final int PUT = 0;
    private static final int DELETE = 1;
    private static final int REQUIRE = 2;

    private record Operation(int action, byte[] key, byte[] value, PutOptions options) {
        LongStream numbers() {
            Condition when = options.condition;
            return LongStream.of(action, when.code, when.version, options.ttlMs, options.flags);
        }
    }

    private final List<Operation> operations = new ArrayList<>();

    /** An empty batch. */
    public Batch() {}

    /** Adds a put. */
    public Batch put(byte[] key, byte[] value) {
        return put(key, value, PutOptions.DEFAULT);
    }

    /** Adds a put with a condition, an expiry or flags. */
    public Batch put(byte[] key, byte[] value, PutOptions options) {
        return add(PUT, key, value, options);
    }

    /** Adds a delete. */
    public Batch delete(byte[] key) {
        return delete(key, Condition.ALWAYS);
    }

    /** Adds a delete with a condition. */
    public Batch delete(byte[] key, Condition condition) {
        return add(DELETE, key, new byte[0], PutOptions.DEFAULT.withCondition(condition));
    }

    /** Adds a condition on a key that stays as it is. */
    public Batch require(byte[] key, Condition condition) {
        return add(REQUIRE, key, new byte[0], PutOptions.DEFAULT.withCondition(condition));
    }

    private Batch add(int action, byte[] key, byte[] value, PutOptions options) {
        operations.add(new Operation(action, key.clone(), value.clone(), requireNonNull(options)));
        return this;
    }

    long[] applyTo(Native pool) {
        Stream<byte[]> pairs = operations.stream().flatMap(one -> Stream.of(one.key, one.value));
        LongStream numbers = operations.stream().flatMapToLong(Operation::numbers);
        return pool.apply(pool.id, pairs.toArray(byte[][]::new), numbers.toArray());
    }
}
