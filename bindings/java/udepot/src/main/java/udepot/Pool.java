package udepot;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.time.Duration;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** A key space of a {@link Store}. Keys have up to 64 KiB. It works until its store is closed. */
public sealed class Pool permits Store {
    final Native handle;

    Pool(long id) {
        handle = new Native(id);
    }

    /** The key's value, or null if it is absent. */
    public byte[] get(byte[] key) {
        return handle.get(handle.id, requireNonNull(key), null);
    }

    /**
     * Reads a value into a buffer, and advances that. A direct buffer gets it with one copy. The
     * key is what remains of {@code key}, whose position stays.
     *
     * @return the value's length, or -1 if it is absent
     * @throws UdepotException.TooLarge if it does not fit, and then the buffer is as it was
     */
    public int get(ByteBuffer key, ByteBuffer into) {
        if (into.isReadOnly()) {
            throw new ReadOnlyBufferException();
        }
        if (!into.isDirect()) {
            byte[] value = get(remaining(key));
            if (value == null) {
                return -1;
            }
            checkRoom(value.length, into);
            into.put(value);
            return value.length;
        }
        int length = handle.getDirect(handle.id, remaining(key), into, into.position(), into.limit());
        checkRoom(length, into);
        into.position(into.position() + Math.max(length, 0));
        return length;
    }

    /** The key's value with its version, flags and expiry, or null if it is absent. */
    public Item getItem(byte[] key) {
        long[] about = new long[3];
        byte[] value = handle.get(handle.id, requireNonNull(key), about);
        return value == null ? null : new Item(value, about[0], (int) about[1], about[2]);
    }

    /** The values of up to 65,536 keys, in order, with null for an absent one. Reads overlap. */
    public List<byte[]> getMany(List<byte[]> keys) {
        return Arrays.asList(handle.getMany(handle.id, List.copyOf(keys).toArray(byte[][]::new)));
    }

    /** Whether the key is present. */
    public boolean contains(byte[] key) {
        return handle.contains(handle.id, requireNonNull(key));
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

    /** The keys that start with {@code prefix}. It reads the whole pool, whatever the prefix. */
    public Scan<byte[]> keys(byte[] prefix) {
        return new Scan<>(handle.scan(handle.id, requireNonNull(prefix), false), pair -> pair[0]);
    }

    /** The same with their values. */
    public Scan<Map.Entry<byte[], byte[]>> entries(byte[] prefix) {
        long id = handle.scan(handle.id, requireNonNull(prefix), true);
        return new Scan<>(id, pair -> Map.entry(pair[0], pair[1]));
    }

    /** Removes every key, with one small write. */
    public void clear() {
        handle.clear(handle.id);
    }

    /** The pool's state. */
    public PoolInfo info() {
        return handle.info(handle.id);
    }

    private static byte[] remaining(ByteBuffer buffer) {
        byte[] bytes = new byte[buffer.remaining()];
        buffer.get(buffer.position(), bytes);
        return bytes;
    }

    private static void checkRoom(int length, ByteBuffer into) {
        if (length > into.remaining()) {
            throw new UdepotException.TooLarge(
                    "the value has " + length + " bytes, and the buffer takes " + into.remaining());
        }
    }
}
