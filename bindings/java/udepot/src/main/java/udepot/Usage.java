package udepot;

/** How full a store is. */
public final class Usage {
    private final long keys;
    private final long usedBytes;
    private final long usableBytes;
    private final long capacityBytes;

    Usage(long keys, long usedBytes, long usableBytes, long capacityBytes) {
        this.keys = keys;
        this.usedBytes = usedBytes;
        this.usableBytes = usableBytes;
        this.capacityBytes = capacityBytes;
    }

    /** The keys of all pools. An expired one counts until it is swept. */
    public long keys() {
        return keys;
    }

    /** What they and their values take, with their headers. */
    public long usedBytes() {
        return usedBytes;
    }

    /** The most that they can take. */
    public long usableBytes() {
        return usableBytes;
    }

    /** The size of its devices. */
    public long capacityBytes() {
        return capacityBytes;
    }

    @Override
    public String toString() {
        return "Usage[keys=%d, usedBytes=%d, usableBytes=%d, capacityBytes=%d]".formatted(
                keys, usedBytes, usableBytes, capacityBytes);
    }
}
