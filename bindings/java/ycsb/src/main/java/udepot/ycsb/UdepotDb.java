package udepot.ycsb;

import static java.nio.charset.StandardCharsets.ISO_8859_1;
import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Path;
import java.util.HashMap;
import java.util.Locale;
import java.util.Map;
import java.util.Objects;
import java.util.Properties;
import java.util.function.Consumer;
import udepot.ConnectOptions;
import udepot.KeyRange;
import udepot.OpenOptions;
import udepot.Scan;
import udepot.Store;

/**
 * The driver for uDepot: embedded with the property udepot.path, or over the native protocol with
 * udepot.address. Any other udepot.NAME is the option of that name, as udepot.durability=write.
 * Workload E needs udepot.ordered=true, which makes the default pool ordered.
 */
public final class UdepotDb extends RecordDb {
    private static final String PREFIX = "udepot.";
    /** YCSB reads its files as Latin-1, so this is how UTF-8's byte order mark arrives. */
    private static final String MARK = new String("\ufeff".getBytes(UTF_8), ISO_8859_1);

    @Override
    protected Values open(Properties properties) throws IOException {
        Map<String, String> options = options(properties);
        String path = options.remove("path");
        String address = options.remove("address");
        boolean isOrdered = Boolean.parseBoolean(options.remove("ordered"));
        if (Objects.isNull(path) == Objects.isNull(address)) {
            throw new IOException("set one of the properties udepot.path and udepot.address");
        }
        if (path != null) {
            // Only loading makes a store, so that a run on a mistyped path says so.
            boolean runs = Boolean.parseBoolean(properties.getProperty("dotransactions"));
            options.putIfAbsent("create", String.valueOf(!runs));
            OpenOptions opening = new OpenOptions();
            options.forEach(opening::set);
            return use(Store.open(Path.of(path), opening), isOrdered);
        }
        ConnectOptions connecting = new ConnectOptions();
        options.forEach(connecting::set);
        return use(Store.connect(address, connecting), isOrdered);
    }

    private static Values use(Store store, boolean isOrdered) {
        if (isOrdered) {
            store.setOrdered(true);
        }
        return new Bytes(store);
    }

    private static Map<String, String> options(Properties properties) throws IOException {
        Map<String, String> options = new HashMap<>();
        for (String given : properties.stringPropertyNames()) {
            String name = given.replace(MARK, "").toLowerCase(Locale.ROOT);
            if (name.startsWith(PREFIX)) {
                String value = required(properties, given);
                String other = options.put(name.substring(PREFIX.length()), value);
                if (other != null && !other.equals(value)) {
                    throw new IOException("the property " + name + " is set in two spellings");
                }
            }
        }
        return options;
    }

    private record Bytes(Store store) implements Values {
        @Override
        public byte[] get(String key) {
            return store.get(key.getBytes(UTF_8));
        }

        @Override
        public void put(String key, byte[] value) {
            store.put(key.getBytes(UTF_8), value);
        }

        @Override
        public boolean delete(String key) {
            return store.delete(key.getBytes(UTF_8));
        }

        @Override
        public void range(String first, int count, Consumer<byte[]> visit) {
            KeyRange range = KeyRange.all().atLeast(first.getBytes(UTF_8)).limit(count);
            try (Scan<Map.Entry<byte[], byte[]>> entries = store.range(range)) {
                entries.forEach(entry -> visit.accept(entry.getValue()));
            }
        }

        @Override
        public void close() {
            store.close();
        }
    }
}
