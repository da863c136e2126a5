package udepot;

import static java.util.Objects.requireNonNull;

import java.util.ArrayList;
import java.util.List;
import java.util.stream.Stream;

/** Options, as names and values in turn. Of two with one name, the later counts. */
final class Settings {
    /** No array can be longer. */
    private static final int LONGEST_VALUE = Integer.MAX_VALUE - 8;

    private final List<String> texts = new ArrayList<>();

    void add(String name, String value) {
        texts.addAll(List.of(requireNonNull(name, "name"), requireNonNull(value, name)));
    }

    String[] toArray() {
        Stream<String> usual = Stream.of("max_get_bytes", Integer.toString(LONGEST_VALUE));
        return Stream.concat(usual, texts.stream()).toArray(String[]::new);
    }
}
