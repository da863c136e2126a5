package udepot;

import java.time.Duration;

/** Checks of arguments that the native library takes as unsigned numbers. */
final class Checks {
    private static final Duration LONGEST = Duration.ofMillis(Long.MAX_VALUE - 1);

    private Checks() {}

    /** Rounded up, so that it is never the zero that stands for none. */
    static long milliseconds(String what, Duration time) {
        if (time.isNegative() || time.isZero()) {
            throw new UdepotException.InvalidArgument(what + " is " + time + ": not above zero");
        }
        return (time.compareTo(LONGEST) > 0 ? LONGEST : time).plusNanos(999_999).toMillis();
    }

    static long size(String what, long bytes) {
        if (bytes < 0) {
            throw new UdepotException.InvalidArgument(what + " is " + bytes + ": below zero");
        }
        return bytes;
    }
}
