package udepot;

import static org.junit.jupiter.api.Assertions.assertArrayEquals;
import static org.junit.jupiter.api.Assertions.assertNull;
import static org.junit.jupiter.api.Assertions.assertThrows;
import static org.junit.jupiter.api.Assertions.assertTrue;
import static org.junit.jupiter.api.Assumptions.assumeTrue;

import java.io.IOException;
import java.nio.file.Files;
import java.nio.file.Path;
import java.time.Duration;
import org.junit.jupiter.api.Test;
import org.junit.jupiter.api.Timeout;
import org.junit.jupiter.api.io.TempDir;

class OpeningTest {
    private static final byte[] K = {1};
    @TempDir
    private Path directory;

    private Store open(OpenOptions options) {
        return Store.open(directory.resolve("s"), options.capacity(32 << 20));
    }

    @Test
    void itFailsByCause() throws IOException {
        assertThrows(UdepotException.NoSuchStore.class, () -> open(new OpenOptions().create(false)));
        var wrong = assertThrows(UdepotException.InvalidArgument.class,
                () -> open(new OpenOptions().set("colour", "red")));
        assertTrue(wrong.getMessage().contains("colour"));
        try (var store = open(new OpenOptions().durability(OpenOptions.Durability.BUFFER))) {
            store.put(K, K);
            assertThrows(UdepotException.Locked.class, () -> open(new OpenOptions()));
        }
        try (var store = open(new OpenOptions().readOnly(true))) {
            assertArrayEquals(K, store.get(K));
            assertThrows(UdepotException.ReadOnly.class, () -> store.delete(K));
        }
        var text = Files.writeString(directory.resolve("text"), "precious");
        assertThrows(UdepotException.CannotOpen.class, () -> Store.open(text));
        var impatient = new ConnectOptions().waitForServer(false);
        assertThrows(UdepotException.Unreachable.class,
                () -> Store.connect(directory.resolve("socket").toString(), impatient));
    }

    @Test
    void modesAndDevicesChangeOnlyOnRequest() throws InterruptedException {
        try (var cache = open(new OpenOptions().cache(true))) {
            cache.put(K, K);
        }
        assertThrows(UdepotException.CannotOpen.class, () -> open(new OpenOptions()));
        var options = new OpenOptions().cache(true).device(directory.resolve("d"));
        assertThrows(UdepotException.CannotOpen.class, () -> open(options));
        try (var cache = open(options.addDevices(true))) {
            assertArrayEquals(K, cache.get(K));
        }
        Thread.sleep(50);
        try (var cache = open(options.maxDowntime(Duration.ofMillis(10)))) {
            assertNull(cache.get(K));
        }
    }

    @Test
    void aPanicIsAnException() {
        assumeTrue("dev".equals(System.getProperty("cargo.profile")),
                "NOT RUN: only a library with debug assertions panics at this option");
        assertThrows(UdepotException.Internal.class, () -> open(new OpenOptions().set("panic", "")));
    }

    @Test
    @Timeout(60)
    void aStoreThatIsGarbageIsClosed() throws InterruptedException {
        open(new OpenOptions()).put(K, K);
        while (true) {
            System.gc();
            try (var store = open(new OpenOptions())) {
                assertArrayEquals(K, store.get(K));
                return;
            } catch (UdepotException.Locked still) {
                Thread.sleep(10);
            }
        }
    }
}
