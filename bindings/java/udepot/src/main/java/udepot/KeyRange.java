package udepot;

/**
 * Which keys of an ordered pool to read, and in which direction. Keys compare as unsigned bytes. A
 * range never changes: each method gives a new one, with one setting replaced.
 */
public final class KeyRange {
    private static final byte[] EMPTY = new byte[0];

    private final byte[] prefix;
    private final byte[] start;
    private final byte[] end;
    private final byte[] after;
    private final boolean isReversed;
    private final long limit;

    private KeyRange(
            byte[] prefix, byte[] start, byte[] end, byte[] after, boolean isReversed, long limit) {
        this.prefix = prefix;
        this.start = start;
        this.end = end;
        this.after = after;
        this.isReversed = isReversed;
        this.limit = limit;
    }

    /** Every key, from the least. */
    public static KeyRange all() {
        return prefix(EMPTY);
    }

    /** The keys that start with {@code prefix}. */
    public static KeyRange prefix(byte[] prefix) {
        return new KeyRange(prefix.clone(), EMPTY, null, null, false, -1);
    }

    /** Leaves out the keys that are below {@code key}. */
    public KeyRange atLeast(byte[] key) {
        return new KeyRange(prefix, key.clone(), end, after, isReversed, limit);
    }

    /** Leaves out {@code key}, and the keys above it. */
    public KeyRange below(byte[] key) {
        return new KeyRange(prefix, start, key.clone(), after, isReversed, limit);
    }

    /** Resumes behind {@code key}, which is the last that an earlier range gave. */
    public KeyRange after(byte[] key) {
        return new KeyRange(prefix, start, end, key.clone(), isReversed, limit);
    }

    /** Reads from the greatest key down. */
    public KeyRange reverse() {
        return new KeyRange(prefix, start, end, after, true, limit);
    }

    /** Stops after so many keys. */
    public KeyRange limit(long keys) {
        return new KeyRange(prefix, start, end, after, isReversed, Checks.size("the limit", keys));
    }

    long open(Native pool, boolean hasValues) {
        return pool.range(pool.id, prefix, start, end, after, isReversed, limit, hasValues);
    }
}
