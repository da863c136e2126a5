/**
 * uDepot: a durable key-value store, in this process or on servers.
 *
 * <pre>{@code
 * try (Store store = Store.open(Path.of("app.udepot"))) {
 *     store.put(key, value);          // durable when it returns
 *     byte[] found = store.get(key);  // null if it is absent
 * }
 * }</pre>
 *
 * <p>Calls block, and any thread may make them. They fail with a {@link udepot.UdepotException},
 * whose class tells the cause. No argument may be null.
 */
package udepot;
