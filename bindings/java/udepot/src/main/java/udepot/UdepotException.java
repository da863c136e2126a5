package udepot;

/**
 * A failure of a store. Each cause has a subclass, and later releases may add more. A write that
 * fails has changed nothing, except after {@link Device}, {@link Uncertain} and {@link Internal}.
 */
@SuppressWarnings("serial")
public abstract class UdepotException extends RuntimeException {
    private UdepotException(String message) {
        super(message);
    }

    /** The native library calls this. */
    static UdepotException of(String kind, String message, long current, int position) {
        return switch (kind) {
            case "ConditionFailed" -> new ConditionFailed(message, current, position);
            case "Full" -> new Full(message);
            case "TooLarge" -> new TooLarge(message);
            case "InvalidArgument" -> new InvalidArgument(message);
            case "NoSuchPool" -> new NoSuchPool(message);
            case "PoolExists" -> new PoolExists(message);
            case "Interrupted" -> new Interrupted(message);
            case "Overloaded" -> new Overloaded(message);
            case "Damaged" -> new Damaged(message);
            case "Device" -> new Device(message);
            case "ReadOnly" -> new ReadOnly(message);
            case "Closed" -> new Closed(message);
            case "Locked" -> new Locked(message);
            case "NoSuchStore" -> new NoSuchStore(message);
            case "CannotOpen" -> new CannotOpen(message);
            case "Unauthenticated" -> new Unauthenticated(message);
            case "Forbidden" -> new Forbidden(message);
            case "Unreachable" -> new Unreachable(message);
            case "TimedOut" -> new TimedOut(message);
            case "Uncertain" -> new Uncertain(message);
            case "Conflict" -> new Conflict(message);
            case "NotOrdered" -> new NotOrdered(message);
            default -> new Internal(message);
        };
    }

    /** The write's {@link Condition} does not hold. */
    public static final class ConditionFailed extends UdepotException {
        private final long current;
        private final int position;

        ConditionFailed(String message, long current, int position) {
            super(message);
            this.current = current;
            this.position = position;
        }

        /** The key's version, or 0 if it is absent. */
        public long currentVersion() {
            return current;
        }

        /** In a batch, how many operations come before the one that failed. */
        public int position() {
            return position;
        }
    }

    /** The store or the pool's quota has no room. Reads and deletes still work. */
    public static final class Full extends UdepotException {
        Full(String message) {
            super(message);
        }
    }

    /** A key, a value, a batch or a list of keys is too long. */
    public static final class TooLarge extends UdepotException {
        TooLarge(String message) {
            super(message);
        }
    }

    /** An option or an argument is not allowed. */
    public static final class InvalidArgument extends UdepotException {
        InvalidArgument(String message) {
            super(message);
        }
    }

    /** No pool has this name. */
    public static final class NoSuchPool extends UdepotException {
        NoSuchPool(String message) {
            super(message);
        }
    }

    /** A pool has this name already. */
    public static final class PoolExists extends UdepotException {
        PoolExists(String message) {
            super(message);
        }
    }

    /** A long read, a scan or a snapshot was overtaken by writes. Another try may succeed. */
    public static final class Interrupted extends UdepotException {
        Interrupted(String message) {
            super(message);
        }
    }

    /** Too much is waiting or open, or no thread can start. Another try may succeed. */
    public static final class Overloaded extends UdepotException {
        Overloaded(String message) {
            super(message);
        }
    }

    /** Stored bytes fail their checksum. */
    public static final class Damaged extends UdepotException {
        Damaged(String message) {
            super(message);
        }
    }

    /** The operating system reported a failure of the file or drive. */
    public static final class Device extends UdepotException {
        Device(String message) {
            super(message);
        }
    }

    /** The store was opened read-only, its device failed earlier, or its file is gone. */
    public static final class ReadOnly extends UdepotException {
        ReadOnly(String message) {
            super(message);
        }
    }

    /** The store or the scan is closed. */
    public static final class Closed extends UdepotException {
        Closed(String message) {
            super(message);
        }
    }

    /** The store is open already, in this process or another. */
    public static final class Locked extends UdepotException {
        Locked(String message) {
            super(message);
        }
    }

    /** There is nothing at the path. */
    public static final class NoSuchStore extends UdepotException {
        NoSuchStore(String message) {
            super(message);
        }
    }

    /** The path holds something else, or a store that needs another mode or other options. */
    public static final class CannotOpen extends UdepotException {
        CannotOpen(String message) {
            super(message);
        }
    }

    /** The token or TLS was refused. */
    public static final class Unauthenticated extends UdepotException {
        Unauthenticated(String message) {
            super(message);
        }
    }

    /** The token lacks the right. */
    public static final class Forbidden extends UdepotException {
        Forbidden(String message) {
            super(message);
        }
    }

    /** No uDepot server answers at the address. */
    public static final class Unreachable extends UdepotException {
        Unreachable(String message) {
            super(message);
        }
    }

    /** The time-out passed, for a read or for a write that was never sent. */
    public static final class TimedOut extends UdepotException {
        TimedOut(String message) {
            super(message);
        }
    }

    /** A write was sent, and it is not known whether the server has made it. */
    public static final class Uncertain extends UdepotException {
        Uncertain(String message) {
            super(message);
        }
    }

    /** Another write has changed what the transaction has read. */
    public static final class Conflict extends UdepotException {
        Conflict(String message) {
            super(message);
        }
    }

    /** A range was asked of a pool that has no order. */
    public static final class NotOrdered extends UdepotException {
        NotOrdered(String message) {
            super(message);
        }
    }

    /** A bug in uDepot. */
    public static final class Internal extends UdepotException {
        Internal(String message) {
            super(message);
        }
    }
}
