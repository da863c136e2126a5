package udepot;

import java.nio.file.Path;
import java.time.Duration;

/** How {@link Store#open(Path, OpenOptions)} opens or creates a store. */
public final class OpenOptions {
    final Settings settings = new Settings();

    /** The defaults. */
    public OpenOptions() {}

    /** What a write has survived by the time it returns. */
    public enum Durability {
        /** Power loss. */
        SYNC,
        /** The death of the process. */
        WRITE,
        /** Nothing. A flush starts within 100 ms. */
        BUFFER,
    }

    /**
     * Sets any option by its name and its text, as from a file: "read_cache" and "64M". A wrong one
     * is refused when these options are used.
     */
    public OpenOptions set(String name, String value) {
        settings.add(name, value);
        return this;
    }

    /** Whether a store that is missing is created. By default it is. */
    public OpenOptions create(boolean creates) {
        return set("create", Boolean.toString(creates));
    }

    /** Opens it without changing a byte. Several processes may, while none writes. */
    public OpenOptions readOnly(boolean isReadOnly) {
        return set("read_only", Boolean.toString(isReadOnly));
    }

    /** A new store's size on each device. The default is 1 GiB of a file, or all of a drive. */
    public OpenOptions capacity(long bytes) {
        return set("capacity", Long.toString(bytes));
    }

    /** The size that a new store leaves room to grow to. */
    public OpenOptions maxCapacity(long bytes) {
        return set("max_capacity", Long.toString(bytes));
    }

    /** Names a further file or drive of the store. Every opening must name them all. */
    public OpenOptions device(Path path) {
        return set("device", path.toString());
    }

    /** Whether a device that is missing or blank joins an existing store, for good. */
    public OpenOptions addDevices(boolean adds) {
        return set("add_devices", Boolean.toString(adds));
    }

    /** What an acknowledged write survives. The default is power loss, unless it is a cache. */
    public OpenOptions durability(Durability durability) {
        return set("durability", durability.name());
    }

    /**
     * Whether it evicts keys when it is full, in place of refusing writes. A file keeps the mode
     * that it was made with, and refuses the other.
     */
    public OpenOptions cache(boolean isCache) {
        return set("mode", isCache ? "cache" : "store");
    }

    /** Has a cache start empty if it was closed for longer. The default is no limit. */
    public OpenOptions maxDowntime(Duration limit) {
        return set("max_downtime_ms", Long.toString(Checks.milliseconds("the downtime", limit)));
    }

    /** The most native memory for the index, the buffers and the read cache. */
    public OpenOptions memoryLimit(long bytes) {
        return set("memory_limit", Long.toString(bytes));
    }

    /** How much of what gets have read is kept in memory. The default is none. */
    public OpenOptions readCache(long bytes) {
        return set("read_cache", Long.toString(bytes));
    }
}
