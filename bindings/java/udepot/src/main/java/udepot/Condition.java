package udepot;

/** What must hold for a write to happen. An expired key is absent. */
public final class Condition {
    /** Nothing. */
    public static final Condition ALWAYS = new Condition(0, 0);
    /** The key is absent. */
    public static final Condition ABSENT = new Condition(1, 0);
    /** The key is present. */
    public static final Condition PRESENT = new Condition(2, 0);

    final int code;
    final long version;

    private Condition(int code, long version) {
        this.code = code;
        this.version = version;
    }

    /** The key is present with this version. */
    public static Condition version(long version) {
        return new Condition(3, version);
    }
}
