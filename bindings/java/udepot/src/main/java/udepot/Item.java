package udepot;

import java.time.Instant;
import java.util.Optional;

/** A value, and what it was stored with. */
public final class Item {
    private final byte[] value;
    private final long version;
    private final int flags;
    private final long expiryMs;

    Item(byte[] value, long version, int flags, long expiryMs) {
        this.value = value;
        this.version = version;
        this.flags = flags;
        this.expiryMs = expiryMs;
    }

    /** The value. The array is the caller's own. */
    public byte[] value() {
        return value;
    }

    /** Names the write that stored it, for {@link Condition#version}. It is never 0. */
    public long version() {
        return version;
    }

    /** The flags that it was stored with. */
    public int flags() {
        return flags;
    }

    /** When it expires, if ever. */
    public Optional<Instant> expiry() {
        return expiryMs == 0 ? Optional.empty() : Optional.of(Instant.ofEpochMilli(expiryMs));
    }

    @Override
    public String toString() {
        return "Item[length=%d, version=%d, flags=%d, expiry=%s]".formatted(
                value.length, version, flags, expiry().map(Instant::toString).orElse("never"));
    }
}
