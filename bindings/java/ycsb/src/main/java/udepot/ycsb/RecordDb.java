package udepot.ycsb;

import static java.nio.charset.StandardCharsets.UTF_8;

import java.io.IOException;
import java.nio.ByteBuffer;
import java.util.HashMap;
import java.util.Map;
import java.util.Properties;
import java.util.Set;
import java.util.Vector;
import java.util.concurrent.atomic.AtomicInteger;
import java.util.function.Consumer;
import site.ycsb.ByteArrayByteIterator;
import site.ycsb.ByteIterator;
import site.ycsb.DB;
import site.ycsb.DBException;
import site.ycsb.Status;

/**
 * YCSB's records in a store of bytes, so that every store does the same work. A record is one value:
 * each field's name and content, after their lengths. An update reads it and writes it back, and
 * nothing keeps two updates of one record apart. All threads share one opening of the store.
 */
public abstract class RecordDb extends DB {
    private static final int MOST_LOGGED_FAILURES = 10;
    private static final AtomicInteger FAILURES = new AtomicInteger();
    private static Values shared;
    private static int users;
    private Values values;

    /** A store of bytes. It has one table. */
    public interface Values {
        /** Null if it is absent. */
        byte[] get(String key) throws Exception;

        /** Returns once the store has acknowledged it. */
        void put(String key, byte[] value) throws Exception;

        /** Returns whether it was present, if the store can tell. */
        boolean delete(String key) throws Exception;

        /** Visits the values of {@code count} keys in order, from {@code first}. */
        default void range(String first, int count, Consumer<byte[]> visit) throws Exception {
            throw new UnsupportedOperationException("the store keeps its keys in no order");
        }

        /** Called once. */
        void close() throws Exception;
    }

    private interface Call {
        Status make() throws Exception;
    }

    /** Opens the store, for the first thread. */
    protected abstract Values open(Properties properties) throws Exception;

    /** A property that must be set. */
    protected static String required(Properties properties, String name) throws IOException {
        String value = properties.getProperty(name);
        if (value == null) {
            throw new IOException("the property " + name + " is not set");
        }
        return value.strip();
    }

    @Override
    public void init() throws DBException {
        synchronized (RecordDb.class) {
            try {
                shared = users == 0 ? open(getProperties()) : shared;
            } catch (Exception cause) {
                throw new DBException(cause.getMessage(), cause);
            }
            values = shared;
            users++;
        }
    }

    @Override
    public void cleanup() throws DBException {
        synchronized (RecordDb.class) {
            try {
                if (--users == 0) {
                    shared.close();
                }
            } catch (Exception cause) {
                throw new DBException(cause.getMessage(), cause);
            }
        }
    }

    @Override
    public Status read(
            String table, String key, Set<String> fields, Map<String, ByteIterator> result) {
        return attempt(() -> {
            byte[] record = values.get(key);
            if (record == null) {
                return Status.NOT_FOUND;
            }
            decode(record, fields, result);
            // YCSB's own check passes a record that lacks some of its fields.
            return fields == null || result.size() == fields.size()
                    ? Status.OK : Status.UNEXPECTED_STATE;
        });
    }

    @Override
    public Status update(String table, String key, Map<String, ByteIterator> changes) {
        return attempt(() -> {
            byte[] record = values.get(key);
            if (record == null) {
                return Status.NOT_FOUND;
            }
            Map<String, ByteIterator> fields = new HashMap<>();
            decode(record, null, fields);
            fields.putAll(changes);
            return insert(table, key, fields);
        });
    }

    @Override
    public Status insert(String table, String key, Map<String, ByteIterator> fields) {
        return attempt(() -> {
            values.put(key, encode(fields));
            return Status.OK;
        });
    }

    @Override
    public Status delete(String table, String key) {
        return attempt(() -> values.delete(key) ? Status.OK : Status.NOT_FOUND);
    }

    @Override
    public Status scan(String table, String first, int count, Set<String> fields,
            Vector<HashMap<String, ByteIterator>> result) {
        return attempt(() -> {
            values.range(first, count, record -> {
                HashMap<String, ByteIterator> decoded = new HashMap<>();
                decode(record, fields, decoded);
                result.add(decoded);
            });
            // YCSB starts each scan at a key that it has stored.
            return result.isEmpty() ? Status.NOT_FOUND : Status.OK;
        });
    }

    private static Status attempt(Call call) {
        try {
            return call.make();
        } catch (Exception failure) {
            if (FAILURES.incrementAndGet() <= MOST_LOGGED_FAILURES) {
                System.err.println("an operation failed: " + failure);
            }
            return Status.ERROR;
        }
    }

    private static byte[] encode(Map<String, ByteIterator> fields) {
        byte[][] parts = new byte[2 * fields.size()][];
        int count = 0;
        int length = 0;
        for (Map.Entry<String, ByteIterator> field : fields.entrySet()) {
            byte[] name = field.getKey().getBytes(UTF_8);
            byte[] content = field.getValue().toArray();
            parts[count++] = name;
            parts[count++] = content;
            length += 2 * Integer.BYTES + name.length + content.length;
        }
        ByteBuffer record = ByteBuffer.allocate(length);
        for (byte[] part : parts) {
            record.putInt(part.length).put(part);
        }
        return record.array();
    }

    /** With no {@code wanted}, all fields are. */
    private static void decode(byte[] record, Set<String> wanted, Map<String, ByteIterator> into) {
        ByteBuffer rest = ByteBuffer.wrap(record);
        while (rest.hasRemaining()) {
            int length = rest.getInt();
            String name = new String(record, rest.position(), length, UTF_8);
            length = rest.position(rest.position() + length).getInt();
            if (wanted == null || wanted.contains(name)) {
                into.put(name, new ByteArrayByteIterator(record, rest.position(), length));
            }
            rest.position(rest.position() + length);
        }
    }
}
