package udepot;

import static java.util.Objects.requireNonNull;

/**
 * Every pool as it was at one moment. The store keeps old values for it. If they take too much
 * room, the store ends it, and its reads throw {@link UdepotException.Interrupted}.
 */
public final class Snapshot extends PoolReader implements AutoCloseable {
    Snapshot(Native handle) {
        super(handle);
    }

    /** The same snapshot, for the pool of this name. It ends with this one. */
    public PoolReader pool(String name) {
        return new Snapshot(handle.adopt(handle.pool(handle.id, requireNonNull(name))));
    }

    /** Ends the snapshot. It may be called again. */
    @Override
    public void close() {
        handle.end();
    }
}
