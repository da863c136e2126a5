package udepot;

import java.io.IOException;
import java.io.InputStream;
import java.nio.file.Files;
import java.nio.file.Path;

/** Loads the native library that the jar carries. */
final class Library {
    /** Names a copy of it, for where no file in java.io.tmpdir may be executed. */
    private static final String PROPERTY = "udepot.library";

    private Library() {}

    static void load() {
        String given = System.getProperty(PROPERTY);
        if (given != null) {
            System.load(Path.of(given).toAbsolutePath().toString());
            return;
        }
        String platform = System.getProperty("os.name") + "-" + System.getProperty("os.arch");
        String name = "native/" + platform + "/libudepot_jni.so";
        try (InputStream library = Library.class.getResourceAsStream(name)) {
            if (library == null) {
                throw new UnsatisfiedLinkError("this uDepot jar was not built for " + platform);
            }
            // Only its owner can read or change it.
            Path copy = Files.createTempFile("udepot", ".so").toAbsolutePath();
            try {
                Files.write(copy, library.readAllBytes());
                System.load(copy.toString());
            } finally {
                Files.delete(copy);
            }
        } catch (IOException cause) {
            String advice = "cannot unpack uDepot's library: set java.io.tmpdir or " + PROPERTY;
            throw (UnsatisfiedLinkError) new UnsatisfiedLinkError(advice).initCause(cause);
        }
    }
}
