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
import udepot.ConnectOptions;
import udepot.OpenOptions;
import udepot.Store;

/**
 * The driver for uDepot: embedded with the property udepot.path, or over the native protocol with
 * udepot.address. Any other udepot.NAME is the option of that name, as udepot.durability=write.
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
        if (Objects.isNull(path) == Objects.isNull(address)) {
            throw new IOException("set one of the properties udepot.path and udepot.address");
        }
        if (path != null) {
            // Only loading makes a store, so that a run on a mistyped path says so.
            boolean runs = Boolean.parseBoolean(properties.getProperty("dotransactions"));
            options.putIfAbsent("create", String.valueOf(!runs));
            OpenOptions opening = new OpenOptions();
            options.forEach(opening::set);
            return new Bytes(Store.open(Path.of(path), opening));
        }
        ConnectOptions connecting = new ConnectOptions();
        options.forEach(connecting::set);
        return new Bytes(Store.connect(address, connecting));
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
        public void close() {
            store.close();
        }
    }
}
