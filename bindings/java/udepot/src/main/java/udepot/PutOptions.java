package udepot;

import static java.util.Objects.requireNonNull;

import java.time.Duration;

/** The options of a put. They never change: each method gives new ones. */
public final class PutOptions {
    /** No condition, no expiry and no flags. */
    public static final PutOptions DEFAULT = new PutOptions(Condition.ALWAYS, 0, 0);

    final Condition condition;
    final long ttlMs;
    final int flags;

    private PutOptions(Condition condition, long ttlMs, int flags) {
        this.condition = condition;
        this.ttlMs = ttlMs;
        this.flags = flags;
    }

    /** With what must hold. */
    public PutOptions withCondition(Condition condition) {
        return new PutOptions(requireNonNull(condition), ttlMs, flags);
    }

    /** With how long the value stays, which is above zero. */
    public PutOptions withTtl(Duration ttl) {
        return new PutOptions(condition, Checks.milliseconds("the ttl", ttl), flags);
    }

    /** With 32 bits that are kept with the value, and mean nothing to the store. */
    public PutOptions withFlags(int flags) {
        return new PutOptions(condition, ttlMs, flags);
    }
}
