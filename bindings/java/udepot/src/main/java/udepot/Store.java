package udepot;

import static java.util.Objects.requireNonNull;

import java.nio.file.Path;
import java.util.Arrays;
import java.util.List;
import java.util.Map;
import java.util.concurrent.ConcurrentHashMap;

/**
 * An open store, or a connection to servers. As a {@link Pool} it is the default one. Threads
 * should share it: their writes are then flushed together, and their requests pipelined.
 */
public final class Store extends Pool implements AutoCloseable {
    /** So that asking for a pool at each use does not make native handles faster than they go. */
    private final Map<String, Pool> pools = new ConcurrentHashMap<>();

    private Store(long id) {
        super(new Native(id));
    }

    /** Opens the store in a file, or creates one of 1 GiB. */
    public static Store open(Path path) {
        return open(path, new OpenOptions());
    }

    /** Opens or creates the store in a file or on a drive. */
    public static Store open(Path path, OpenOptions options) {
        return new Store(Native.open(path.toFile().getPath(), options.settings.toArray()));
    }

    /**
     * Connects to a server's native port: "HOST:PORT", "udepots://HOST:PORT" for TLS, or the path
     * of a Unix socket. Keys are spread over several addresses that have commas between them.
     */
    public static Store connect(String address) {
        return connect(address, new ConnectOptions());
    }

    /** The same with a token, TLS or a time-out. */
    public static Store connect(String address, ConnectOptions options) {
        return new Store(Native.connect(requireNonNull(address), options.settings.toArray()));
    }

    /** The pool of this name, which must exist. */
    public Pool pool(String name) {
        return pools.computeIfAbsent(
                name, absent -> new Pool(handle.adopt(handle.pool(handle.id, name))));
    }

    /** Creates a key space. */
    public Pool createPool(String name) {
        return new Pool(handle.adopt(handle.createPool(handle.id, requireNonNull(name), -1)));
    }

    /** Creates a key space, whose keys and values may take this much. */
    public Pool createPool(String name, long quotaBytes) {
        long quota = Checks.size("the quota", quotaBytes);
        return new Pool(handle.adopt(handle.createPool(handle.id, requireNonNull(name), quota)));
    }

    /** Removes a pool and its keys. */
    public void dropPool(String name) {
        handle.dropPool(handle.id, requireNonNull(name));
        pools.remove(name);
    }

    /** Every pool, by name. */
    public List<PoolInfo> pools() {
        return Arrays.stream(handle.pools(handle.id)).map(PoolInfo.class::cast).toList();
    }

    /** How full the store is. */
    public Usage usage() {
        long[] numbers = handle.usage(handle.id);
        return new Usage(numbers[0], numbers[1], numbers[2], numbers[3]);
    }

    /** Waits until every write that has been acknowledged survives power loss. */
    public void flush() {
        handle.flush(handle.id);
    }

    /** Makes the store this large. */
    public void grow(long capacityBytes) {
        handle.grow(handle.id, Checks.size("the capacity", capacityBytes));
    }

    /**
     * Makes all writes durable and releases the file, or disconnects. The store, its pools and
     * their scans then throw {@link UdepotException.Closed}. It may be called again.
     */
    @Override
    public void close() {
        try {
            handle.closeStore();
        } finally {
            pools.clear();
        }
    }
}
