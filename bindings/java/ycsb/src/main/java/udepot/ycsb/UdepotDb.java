package udepot.ycsb;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.file.Path;
import java.util.Properties;
import java.util.function.BiConsumer;
import udepot.ConnectOptions;
import udepot.OpenOptions;
import udepot.Store;

/**
 * The driver for uDepot: embedded with the property udepot.path, or over the native protocol with
 * udepot.address. Any other udepot.NAME is the option of that name, as udepot.durability=write.
 */
public final class UdepotDb extends RecordDb {
    private static final String PREFIX = "udepot.";
    private static final String PATH = PREFIX + "path";
    private static final String ADDRESS = PREFIX + "address";

    @Override
    protected Values open(Properties properties) throws IOException {
        if (properties.containsKey(PATH) == properties.containsKey(ADDRESS)) {
            throw new IOException("set one of the properties " + PATH + " and " + ADDRESS);
        }
        if (properties.containsKey(PATH)) {
            OpenOptions options = new OpenOptions();
            forEachOption(properties, options::set);
            return new Bytes(Store.open(Path.of(required(properties, PATH)), options));
        }
        ConnectOptions options = new ConnectOptions();
        forEachOption(properties, options::set);
        return new Bytes(Store.connect(required(properties, ADDRESS), options));
    }

    private static void forEachOption(Properties properties, BiConsumer<String, String> set) {
        for (String name : properties.stringPropertyNames()) {
            if (name.startsWith(PREFIX) && !name.equals(PATH) && !name.equals(ADDRESS)) {
                set.accept(name.substring(PREFIX.length()), properties.getProperty(name).strip());
            }
        }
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
