package udepot;

import java.util.OptionalLong;

/** A pool's state. */
public final class PoolInfo {
    private final String name;
    private final long keys;
    private final long usedBytes;
    private final long quotaBytes;
    private final boolean isOrdered;

    PoolInfo(String name, long keys, long usedBytes, long quotaBytes, boolean isOrdered) {
        this.name = name;
        this.keys = keys;
        this.usedBytes = usedBytes;
        this.quotaBytes = quotaBytes;
        this.isOrdered = isOrdered;
    }

    /** Its name. The default pool's is empty. */
    public String name() {
        return name;
    }

    /** Its keys. An expired one counts until it is swept. */
    public long keys() {
        return keys;
    }

    /** What its keys and values take, with their headers. */
    public long usedBytes() {
        return usedBytes;
    }

    /** The most that they may take. */
    public OptionalLong quotaBytes() {
        return quotaBytes < 0 ? OptionalLong.empty() : OptionalLong.of(quotaBytes);
    }

    /** Whether it keeps its keys in order. */
    public boolean isOrdered() {
        return isOrdered;
    }

    @Override
    public String toString() {
        return "PoolInfo[name=%s, keys=%d, usedBytes=%d, quotaBytes=%s]".formatted(
                name, keys, usedBytes, quotaBytes < 0 ? "none" : quotaBytes);
    }
}
