package udepot;

import static java.nio.charset.StandardCharsets.UTF_8;
import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertEquals;
import static org.junit.jupiter.api.Assertions.assertFalse;
import static org.junit.jupiter.api.Assertions.assertInstanceOf;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;

import java.nio.ByteBuffer;
import java.nio.ReadOnlyBufferException;
import java.nio.file.Path;
import java.time.Duration;
import java.time.Instant;
import java.time.temporal.ChronoUnit;
import java.util.ArrayList;
import java.util.Collections;
import java.util.List;
import java.util.concurrent.ExecutionException;
import java.util.concurrent.Executors;
import java.util.concurrent.Future;
import java.util.function.IntFunction;
import org.junit.jupiter.api.AfterEach;
import org.junit.jupiter.api.BeforeEach;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.condition.EnabledIfSystemProperty;
import org.junit.jupiter.api.io.TempDir;

/** Each runs on a file and on a server. */
abstract class CallsTest {
    private static final byte[] K = bytes("k");
    private static final byte[] V = bytes("v");
    private Store store;

    static class OnAFileTest extends CallsTest {
        @Override
        Store open(Path directory) {
            return Store.open(directory.resolve("s"), new OpenOptions().capacity(64 << 20));
        }
    }

    @EnabledIfSystemProperty(
            named = "udepot.test.address",
            matches = ".+",
            disabledReason = "NOT RUN: it needs a server, which `cargo xtask bindings` starts")
    static class OnAServerTest extends CallsTest {
        @Override
        Store open(Path directory) {
            var connected = Store.connect(System.getProperty("udepot.test.address"));
            connected.clear();
            connected.pools().stream().skip(1).forEach(pool -> connected.dropPool(pool.name()));
            return connected;
        }
    }

    abstract Store open(Path directory);

    static byte[] bytes(String text) {
        return text.getBytes(UTF_8);
    }

    @BeforeEach
    void start(@TempDir Path directory) {
        store = open(directory);
    }

    @AfterEach
    void stop() {
        store.close();
    }

    @Test
    void rangesHaveBoundsADirectionAndACursor() {
        assertThrows(UdepotException.NotOrdered.class,
                () -> store.rangeKeys(KeyRange.all()).iterator().hasNext());
        store.setOrdered(true);
        List.of("b:2", "a", "b:3", "c", "b:1").forEach(key -> store.put(bytes(key), V));
        var keys = new ArrayList<String>();
        var range = KeyRange.prefix(bytes("b:")).reverse().after(bytes("b:3")).limit(5);
        store.range(range).forEach(entry -> keys.add(new String(entry.getKey(), UTF_8)));
        assertEquals(List.of("b:2", "b:1"), keys);
        assertTrue(store.info().isOrdered());
        store.setOrdered(false);
    }

    @Test
    void aLongRangeGivesEveryEntryAndEndsWithItsStore() {
        Pool pool = store.createPool("long");
        pool.setOrdered(true);
        IntFunction<byte[]> key = number -> bytes(String.format("%03d", number));
        IntFunction<byte[]> value =
                number -> bytes(String.valueOf(number).repeat(number == 70 ? 99_000 : number % 9));
        for (int number = 0; number < 200; number++) {
            pool.put(key.apply(number), value.apply(number));
        }
        var keys = pool.rangeKeys(KeyRange.all()).iterator();
        int number = 0;
        for (var entry : pool.range(KeyRange.all().limit(999))) {
            assertArrayEquals(key.apply(number), keys.next());
            assertArrayEquals(key.apply(number), entry.getKey());
            assertArrayEquals(value.apply(number++), entry.getValue());
        }
        assertEquals(200, number);
        assertFalse(keys.hasNext());

        var begun = pool.rangeKeys(KeyRange.all()).iterator();
        begun.next();
        store.close();
        assertThrows(UdepotException.Closed.class, begun::hasNext);
    }

    @Test
    void aTransactionRunsAgainAfterAConflictAndASnapshotSeesNoneOfIt() {
        Pool log = store.createPool("log");
        var snapshot = store.snapshot();
        long sum = store.transaction(tx -> {
            long seen = tx.increment(K, 1);
            tx.pool("log").put(K, V);
            if (seen == 1) {
                store.increment(K, 10);
            }
            return seen;
        });
        assertEquals(11, sum);
        assertArrayEquals(V, log.get(K));
        assertThrows(IllegalStateException.class, () -> store.transaction(tx -> {
            tx.delete(K);
            throw new IllegalStateException();
        }));
        assertTrue(store.contains(K));
        PoolReader then = snapshot.pool("log");
        assertFalse(snapshot.contains(K) || then.contains(K));
        snapshot.close();
        snapshot.close();
        assertThrows(UdepotException.Closed.class, () -> then.get(K));
    }

    @Test
    void valuesKeepTheirVersionFlagsAndExpiry() {
        assertNull(store.get(K));
        var options = PutOptions.DEFAULT.withFlags(-1).withTtl(Duration.ofHours(1));
        long version = store.put(K, V, options.withCondition(Condition.ABSENT));
        var item = store.getItem(K);
        assertArrayEquals(V, item.value());
        assertEquals(List.of(version, -1), List.of(item.version(), item.flags()));
        assertTrue(item.expiry().orElseThrow().isAfter(Instant.now().plusSeconds(1800)));
        assertTrue(store.touch(K, ChronoUnit.FOREVER.getDuration()) && store.persist(K));
        assertTrue(store.getItem(K).expiry().isEmpty());

        var failed = assertThrows(UdepotException.ConditionFailed.class,
                () -> store.delete(K, Condition.version(version + 1)));
        assertEquals(version, failed.currentVersion());
        var found = store.getMany(List.of(V, K));
        assertArrayEquals(new byte[][] {null, V}, found.toArray());
        assertTrue(store.contains(K) && store.delete(K));
        assertFalse(store.contains(K) || store.delete(K));
    }

    @Test
    void buffersOfBothKindsAreUsedFromPositionToLimit() {
        List<IntFunction<ByteBuffer>> kinds =
                List.of(ByteBuffer::allocateDirect, ByteBuffer::allocate);
        for (var kind : kinds) {
            var key = kind.apply(3).put(bytes("-k-")).position(1).limit(2);
            store.put(key, kind.apply(5).put(bytes("-abc-")).position(1).limit(4));
            assertArrayEquals(bytes("abc"), store.get(K));

            var into = kind.apply(6).position(1);
            assertEquals(3, store.get(key, into));
            assertThrows(UdepotException.TooLarge.class, () -> store.get(key, into));
            assertEquals(-1, store.get(kind.apply(0), into));
            assertEquals(4, into.position());
            assertEquals(ByteBuffer.wrap(bytes("\0abc\0\0")), into.clear());
            var fixed = into.asReadOnlyBuffer();
            assertThrows(ReadOnlyBufferException.class, () -> store.get(key, fixed));
            store.put(key, kind.apply(0));
            assertEquals(0, store.get(key, kind.apply(0)));
        }
    }

    @Test
    void aBatchIsAllOrNothing() {
        byte[] value = bytes("v");
        var batch = new Batch().put(K, value).delete(V, Condition.PRESENT);
        value[0] = 0;
        var failed = assertThrows(UdepotException.ConditionFailed.class, () -> store.apply(batch));
        assertEquals(1, failed.position());
        assertNull(store.get(K));
        store.put(V, V);
        long[] versions = store.apply(batch.require(K, Condition.ABSENT));
        assertEquals(List.of(store.getItem(K).version(), 0L), List.of(versions[0], versions[1]));
        assertArrayEquals(V, store.get(K));
    }

    @Test
    void scansAndLongListsGiveEverything() {
        var batch = new Batch();
        var keys = new ArrayList<byte[]>();
        for (int number = 0; number < 2000; number++) {
            keys.add(bytes("n" + number));
            batch.put(keys.get(number), keys.get(number));
        }
        store.apply(batch);
        store.put(K, new byte[3 << 20]);
        assertArrayEquals(keys.toArray(), store.getMany(keys).toArray());
        var lengths = new ArrayList<Integer>();
        store.entries(K).forEach(entry -> lengths.add(entry.getValue().length));
        store.keys(bytes("n199")).forEach(key -> lengths.add(key.length));
        Collections.sort(lengths);
        assertEquals(List.of(4, 5, 5, 5, 5, 5, 5, 5, 5, 5, 5, 3 << 20), lengths);
    }

    @Test
    void poolsAreApart() {
        String name = "é📦";
        assertThrows(UdepotException.NoSuchPool.class, () -> store.pool(name));
        store.createPool(name, 1000).put(K, V);
        assertThrows(UdepotException.PoolExists.class, () -> store.createPool(name));
        assertThrows(UdepotException.Full.class, () -> store.pool(name).put(V, new byte[1000]));
        assertEquals(List.of("", name), store.pools().stream().map(PoolInfo::name).toList());
        assertEquals(1000, store.pool(name).info().quotaBytes().orElseThrow());
        assertEquals(List.of(1L, 0L), List.of(store.pool(name).info().keys(), store.info().keys()));
        store.dropPool(name);
        assertThrows(UdepotException.NoSuchPool.class, () -> store.pool(name));
        store.grow(128 << 20);
        assertEquals(128 << 20, store.usage().capacityBytes());
    }

    @Test
    void mistakesAreExceptions() {
        assertThrows(NullPointerException.class, () -> store.put(K, null));
        assertThrows(NullPointerException.class, () -> store.getMany(Collections.nCopies(1, null)));
        assertThrows(UdepotException.TooLarge.class, () -> store.put(new byte[65537], V));
        assertThrows(UdepotException.TooLarge.class,
                () -> store.getMany(Collections.nCopies(65537, K)));
        assertThrows(UdepotException.InvalidArgument.class, () -> store.touch(K, Duration.ZERO));
    }

    @Test
    void useAfterCloseIsAnExceptionEvenOnOtherThreads() {
        var pool = store.createPool("p");
        var scan = store.keys(K).iterator();
        var threads = Executors.newCachedThreadPool();
        var writers = new ArrayList<Future<?>>();
        for (int count = 0; count < 4; count++) {
            writers.add(threads.submit(() -> {
                while (true) {
                    pool.put(K, V);
                }
            }));
        }
        while (!pool.contains(K)) {
            Thread.yield();
        }
        store.close();
        for (var writer : writers) {
            var failure = assertThrows(ExecutionException.class, writer::get);
            assertInstanceOf(UdepotException.Closed.class, failure.getCause());
        }
        threads.shutdown();
        assertThrows(UdepotException.Closed.class, () -> store.get(K));
        assertThrows(UdepotException.Closed.class, () -> store.pool("p"));
        assertThrows(UdepotException.Closed.class, scan::hasNext);
    }
}
