package udepot;

import static java.util.Objects.requireNonNull;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.util.Arrays;
import java.util.List;
import java.util.Map;

/** The reads that pools, snapshots and transactions share. Keys have up to 64 KiB. */
public abstract sealed class PoolReader permits Pool, Snapshot, Transaction {
    final Native handle;

    PoolReader(Native handle) {
        this.handle = handle;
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

    /** The values of up to 65,536 keys, in order, as of one moment. An absent one is null. */
    public List<byte[]> getMany(List<byte[]> keys) {
        return Arrays.asList(handle.getMany(handle.id, List.copyOf(keys).toArray(byte[][]::new)));
    }

    /** Whether the key is present. */
    public boolean contains(byte[] key) {
        return handle.contains(handle.id, requireNonNull(key));
    }

    /** The keys that start with {@code prefix}. It reads the whole pool, whatever the prefix. */
    public Scan<byte[]> keys(byte[] prefix) {
        long id = handle.scan(handle.id, requireNonNull(prefix), false);
        return new Scan<>(handle.adopt(id), (key, value) -> key);
    }

    /** The same with their values. */
    public Scan<Map.Entry<byte[], byte[]>> entries(byte[] prefix) {
        long id = handle.scan(handle.id, requireNonNull(prefix), true);
        return new Scan<>(handle.adopt(id), Map::entry);
    }

    /** The keys of an ordered pool that lie in a range, in order, with their values. */
    public Scan<Map.Entry<byte[], byte[]>> range(KeyRange range) {
        return new Scan<>(handle.adopt(range.open(handle, true)), Map::entry);
    }

    /** The same without reading any value. */
    public Scan<byte[]> rangeKeys(KeyRange range) {
        return new Scan<>(handle.adopt(range.open(handle, false)), (key, value) -> key);
    }

    static byte[] remaining(ByteBuffer buffer) {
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
