package udepot.ycsb;

import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertThrows;

import java.nio.file.Path;
import java.util.HashMap;
import java.util.Map;
import java.util.Set;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.io.TempDir;
import site.ycsb.ByteIterator;
import site.ycsb.DB;
import site.ycsb.DBException;
import site.ycsb.Status;
import site.ycsb.StringByteIterator;

class UdepotDbTest {
    private static DB start(Map<String, String> properties) throws DBException {
        var db = new UdepotDb();
        db.getProperties().putAll(properties);
        db.init();
        return db;
    }

    private static Map<String, String> read(DB db, Set<String> fields) {
        var found = new HashMap<String, ByteIterator>();
        assertEquals(Status.OK, db.read("t", "k", fields, found));
        return StringByteIterator.getStringMap(found);
    }

    @Test
    void anUpdateKeepsTheOtherFieldsAndThreadsShareAStore(@TempDir Path directory) throws Exception {
        var properties = Map.of("udepot.path", directory + "/s", "udepot.capacity", "32M");
        var one = start(properties);
        var other = start(properties);
        one.insert("t", "k", StringByteIterator.getByteIteratorMap(Map.of("a", "1", "b", "")));
        one.cleanup();
        other.update("t", "k", StringByteIterator.getByteIteratorMap(Map.of("b", "2")));
        assertEquals(Map.of("a", "1", "b", "2"), read(other, null));
        assertEquals(Map.of("b", "2"), read(other, Set.of("b")));
        assertEquals(Status.UNEXPECTED_STATE, other.read("t", "k", Set.of("c"), new HashMap<>()));
        assertEquals(Status.OK, other.delete("t", "k"));
        assertEquals(Status.NOT_FOUND, other.update("t", "k", Map.of()));
        other.cleanup();
    }

    @Test
    void namesAreReadAsEditorsSaveThemAndOnlyLoadingMakesAStore(@TempDir Path directory)
            throws Exception {
        var path = directory + "/s";
        assertThrows(DBException.class,
                () -> start(Map.of("udepot.path", path, "dotransactions", "true")));
        start(Map.of("\u00ef\u00bb\u00bfudepot.path", path, "uDepot.Capacity", "32M ")).cleanup();
        assertEquals(32 << 20, Path.of(path).toFile().length());
        start(Map.of("udepot.path", path, "dotransactions", "true")).cleanup();
    }

    @Test
    void aMistypedPropertyIsRefused(@TempDir Path directory) {
        assertThrows(DBException.class, () -> start(Map.of()));
        assertThrows(DBException.class,
                () -> start(Map.of("udepot.path", directory + "/s", "udepot.durabilty", "write")));
    }
}
