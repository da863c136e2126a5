package udepot;

import java.nio.file.Path;
import java.time.Duration;

/** How {@link Store#connect(String, ConnectOptions)} reaches servers. */
public final class ConnectOptions {
    final Settings settings = new Settings();

    /** The defaults. */
    public ConnectOptions() {}

    /** As {@link OpenOptions#set}. */
    public ConnectOptions set(String name, String value) {
        settings.add(name, value);
        return this;
    }

    /** The token that gives it its rights. */
    public ConnectOptions token(String token) {
        return set("token", token);
    }

    /** How long a request may take. The default is 10 s. */
    public ConnectOptions timeout(Duration timeout) {
        return set("timeout_ms", Long.toString(Checks.milliseconds("the time-out", timeout)));
    }

    /** Whether a call waits for a server that refuses connections. By default it does. */
    public ConnectOptions waitForServer(boolean waits) {
        return set("wait_for_server", Boolean.toString(waits));
    }

    /** Turns TLS on, and trusts the authorities in this PEM file in place of the system's. */
    public ConnectOptions tlsAuthorities(Path path) {
        return set("tls_ca", path.toString());
    }

    /** Turns TLS on, and shows the server this certificate chain. Both files are in PEM. */
    public ConnectOptions tlsIdentity(Path chain, Path key) {
        return set("tls_cert", chain.toString()).set("tls_key", key.toString());
    }
}
