/* uDepot: a durable key-value store, in this process or on servers.
 *
 * - A call that fails returns a negative status, and udepot_last_error() says why.
 * - Any thread may use any handle. One that is closed, or zeroed, gives UDEPOT_CLOSED.
 * - Keys and values are any bytes, and are copied. Their pointer may be NULL if their length is 0.
 * - No struct will change: what a later release adds has new functions.
 *
 * SPDX-License-Identifier: MIT OR Apache-2.0
 */

#ifndef UDEPOT_H
#define UDEPOT_H

/* cbindgen makes this file from src/: run `make header`. */

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

// How a call ended. Failures are negative, and later releases may add more. A write that fails
// has changed nothing, except after UDEPOT_DEVICE, UDEPOT_UNCERTAIN and UDEPOT_INTERNAL.
typedef enum udepot_status {
  UDEPOT_OK = 0,
  // The key is absent, or the scan has no more.
  UDEPOT_ABSENT = 1,
  // See udepot_last_conflict().
  UDEPOT_CONDITION_FAILED = -1,
  // The store or the pool's quota has no room. Reads and deletes still work.
  UDEPOT_FULL = -2,
  // A key, a value, a batch or a list of keys is too long.
  UDEPOT_TOO_LARGE = -3,
  UDEPOT_INVALID_ARGUMENT = -4,
  UDEPOT_NO_SUCH_POOL = -5,
  UDEPOT_POOL_EXISTS = -6,
  // A long read, a scan or a snapshot was overtaken by writes. Another try may succeed.
  UDEPOT_INTERRUPTED = -7,
  // Too much is waiting or open, or no thread can start. Another try may succeed.
  UDEPOT_OVERLOADED = -8,
  // Stored bytes fail their checksum.
  UDEPOT_DAMAGED = -9,
  // The operating system reported a failure of the file or drive.
  UDEPOT_DEVICE = -10,
  // The store was opened read-only, its device failed earlier, or its file is gone.
  UDEPOT_READ_ONLY = -11,
  UDEPOT_CLOSED = -12,
  // The store is open already, in this process or another.
  UDEPOT_LOCKED = -13,
  UDEPOT_NO_SUCH_STORE = -14,
  // The path holds something else, or a store that needs another mode or other options.
  UDEPOT_CANNOT_OPEN = -15,
  // The token or TLS was refused.
  UDEPOT_UNAUTHENTICATED = -16,
  // The token lacks the right.
  UDEPOT_FORBIDDEN = -17,
  // No uDepot server answers at the address.
  UDEPOT_UNREACHABLE = -18,
  UDEPOT_TIMED_OUT = -19,
  // A write was sent, and it is not known whether the server has made it.
  UDEPOT_UNCERTAIN = -20,
  // A bug in uDepot.
  UDEPOT_INTERNAL = -21,
  // Another write has changed what the transaction has read. See udepot_restart().
  UDEPOT_CONFLICT = -22,
  // The pool has no order. See udepot_set_ordered().
  UDEPOT_NOT_ORDERED = -23,
} udepot_status;

// What must hold for a write to happen. An expired key is absent.
typedef enum udepot_condition {
  UDEPOT_ALWAYS = 0,
  UDEPOT_IF_ABSENT = 1,
  UDEPOT_IF_PRESENT = 2,
  UDEPOT_IF_VERSION = 3,
} udepot_condition;

// What an operation of a batch does.
typedef enum udepot_action {
  UDEPOT_PUT = 0,
  UDEPOT_DELETE = 1,
  // Nothing, but its condition must hold.
  UDEPOT_REQUIRE = 2,
} udepot_action;

// A handle on one pool of a store: at first, the default pool.
typedef struct udepot_store {
  uint64_t id;
} udepot_store;

// A value, or a key from a scan, in the library's buffer. It may outlive its store. Give it to
// udepot_value_free() once.
typedef struct udepot_value {
  // NULL only if there is no value. No zero byte is added at its end.
  const void *data;
  size_t len;
  // Of the write that stored it.
  uint64_t version;
  // In milliseconds since 1970. Zero is never.
  uint64_t expiry_ms;
  uint32_t flags;
  // The library's own.
  void *owner;
} udepot_value;

// One of several keys.
typedef struct udepot_key {
  const void *data;
  size_t len;
} udepot_key;

// The terms of a write. All zero is none.
typedef struct udepot_terms {
  // A udepot_condition.
  uint32_t condition;
  // For a put: kept with the value.
  uint32_t flags;
  // For UDEPOT_IF_VERSION.
  uint64_t version;
  // For a put: how long the value stays. Zero is for ever.
  uint64_t ttl_ms;
} udepot_terms;

// One member of a batch.
typedef struct udepot_operation {
  // A udepot_action.
  uint32_t action;
  const void *key;
  size_t key_len;
  const void *value;
  size_t value_len;
  struct udepot_terms terms;
} udepot_operation;

// A pool's state.
typedef struct udepot_pool_info {
  // The default pool's is empty.
  const char *name;
  // An expired one counts until it is swept.
  uint64_t keys;
  uint64_t bytes;
  // UINT64_MAX is none.
  uint64_t quota_bytes;
  bool ordered;
} udepot_pool_info;

// A handle on a scan.
typedef struct udepot_scan {
  uint64_t id;
} udepot_scan;

// Which keys of an ordered pool to read. A key must meet every field, and all zero is every key.
typedef struct udepot_range {
  // What the keys start with.
  struct udepot_key prefix;
  // No key is below this.
  struct udepot_key start;
  // Every key is below this, unless its data is NULL.
  struct udepot_key end;
  // The key to resume behind, unless its data is NULL.
  struct udepot_key after;
  // The most keys to read. Zero is no limit.
  uint64_t limit;
  // Whether to read from the greatest key down.
  bool reverse;
} udepot_range;

// How full a store is.
typedef struct udepot_usage {
  // In all pools. An expired one counts until it is swept.
  uint64_t keys;
  // By keys, values and their headers.
  uint64_t used_bytes;
  // How high `used_bytes` can go.
  uint64_t usable_bytes;
  uint64_t capacity_bytes;
} udepot_usage;

#ifdef __cplusplus
extern "C" {
#endif // __cplusplus

// Reads a key's value, or returns UDEPOT_ABSENT. Unless it returns UDEPOT_OK, `value` is zeroed.
enum udepot_status udepot_get(struct udepot_store store,
                              const void *key,
                              size_t key_len,
                              struct udepot_value *value);

// Reads up to 65,536 keys as of one moment, into `count` values. That of an absent key is zeroed, and
// so are all if the call fails for any key.
enum udepot_status udepot_get_many(struct udepot_store store,
                                   const struct udepot_key *keys,
                                   size_t count,
                                   struct udepot_value *values);

// Stores a value. `terms` may be NULL, and so may `version`, which gets the new one.
enum udepot_status udepot_put(struct udepot_store store,
                              const void *key,
                              size_t key_len,
                              const void *value,
                              size_t value_len,
                              const struct udepot_terms *terms,
                              uint64_t *version);

// Deletes a key, or returns UDEPOT_ABSENT. `terms` may be NULL.
enum udepot_status udepot_delete(struct udepot_store store,
                                 const void *key,
                                 size_t key_len,
                                 const struct udepot_terms *terms);

// Adds to a key's decimal number atomically. An absent key counts as zero. `sum` may be NULL.
enum udepot_status udepot_increment(struct udepot_store store,
                                    const void *key,
                                    size_t key_len,
                                    int64_t amount,
                                    int64_t *sum);

// Has a key stay for `ttl_ms` from now, or for ever if that is 0. It may return UDEPOT_ABSENT.
enum udepot_status udepot_touch(struct udepot_store store,
                                const void *key,
                                size_t key_len,
                                uint64_t ttl_ms);

// Carries out all of the operations or none, even across a crash. They may come to 2 MiB, with 80
// bytes for each. `versions`, unless NULL, gets each one's key's version afterwards, or 0.
enum udepot_status udepot_apply(struct udepot_store store,
                                const struct udepot_operation *operations,
                                size_t count,
                                uint64_t *versions);

// Creates a pool, whose keys and values may take `quota_bytes`, or any amount if that is 0 or
// UINT64_MAX.
enum udepot_status udepot_pool_create(struct udepot_store store,
                                      const char *name,
                                      uint64_t quota_bytes);

// Gives a handle on a pool, to be released by udepot_close().
enum udepot_status udepot_pool_open(struct udepot_store store,
                                    const char *name,
                                    struct udepot_store *pool);

// Removes a pool and its keys.
enum udepot_status udepot_pool_drop(struct udepot_store store, const char *name);

// Calls `visit` for each pool, in the order of their names. What it is shown lasts until it
// returns. It may call the library, and may not throw or jump out.
enum udepot_status udepot_pool_list(struct udepot_store store,
                                    void (*visit)(void *context, const struct udepot_pool_info *pool),
                                    void *context);

// Makes the handle's pool ordered, for ranges, or removes its order. The pool goes on serving.
enum udepot_status udepot_set_ordered(struct udepot_store store, bool ordered);

// Removes every key of the handle's pool, with one small write.
enum udepot_status udepot_clear(struct udepot_store store);

// Starts going through the keys that start with `prefix`, in no order. It reads the whole pool,
// whatever the prefix. The keys are those of one moment.
enum udepot_status udepot_scan_open(struct udepot_store store,
                                    const void *prefix,
                                    size_t prefix_len,
                                    bool with_values,
                                    struct udepot_scan *scan);

// Starts going through a range of an ordered pool, in order and as of one moment. `range` may be
// NULL, for every key.
enum udepot_status udepot_range_open(struct udepot_store store,
                                     const struct udepot_range *range,
                                     bool with_values,
                                     struct udepot_scan *scan);

// Gives the next key and its value, each to be freed, or returns UDEPOT_ABSENT at the end.
// `value` may be NULL. After UDEPOT_DAMAGED, the rest follow.
enum udepot_status udepot_scan_next(struct udepot_scan scan,
                                    struct udepot_value *key,
                                    struct udepot_value *value);

// Releases a scan, whether or not it has ended.
enum udepot_status udepot_scan_close(struct udepot_scan scan);

// Why this thread's last failed call did, in UTF-8. It is never NULL, and is valid until the
// thread's next failure.
const char *udepot_last_error(void);

// After UDEPOT_CONDITION_FAILED on this thread: the key's version, or 0 if it is absent.
// `position`, unless NULL, gets the place in its batch of the operation that failed.
uint64_t udepot_last_conflict(size_t *position);

// Opens the store in a file or on a drive, or creates it. `options` is NULL, or strings such as
// "capacity=4G" that end with a NULL.
enum udepot_status udepot_open(const char *path,
                               const char *const *options,
                               struct udepot_store *store);

// Connects to a server's native port: "HOST:PORT", "udepots://HOST:PORT" for TLS, or the path of
// a Unix socket. Keys are spread over several addresses that have commas between them.
enum udepot_status udepot_connect(const char *address,
                                  const char *const *options,
                                  struct udepot_store *store);

// Releases a handle, even if it fails. For one from udepot_open() it makes all writes durable and
// releases the file; for one from udepot_connect() it disconnects. Handles on their pools and
// scans then give UDEPOT_CLOSED, and are still to be released.
enum udepot_status udepot_close(struct udepot_store store);

// Waits until every write that has been acknowledged survives power loss.
enum udepot_status udepot_flush(struct udepot_store store);

// Makes the store this large.
enum udepot_status udepot_grow(struct udepot_store store, uint64_t capacity_bytes);

// Says how full the store is.
enum udepot_status udepot_get_usage(struct udepot_store store, struct udepot_usage *usage);

// The library's version, such as "0.1.0".
const char *udepot_version(void);

// Releases a value, and zeroes it. NULL and a zeroed value are allowed.
void udepot_value_free(struct udepot_value *value);

// Gives a handle that reads the store as it is now, whatever is written later. udepot_pool_open() on
// it gives the other pools at that moment. Release it soon with udepot_close().
enum udepot_status udepot_snapshot(struct udepot_store store,
                                   struct udepot_store *snapshot);

// Gives a handle on a new serializable transaction, to be released by udepot_close(). Its puts,
// deletes and increments wait for udepot_commit(), and its reads see them. udepot_pool_open() on it
// gives the other pools. Any call on it may return UDEPOT_CONFLICT.
enum udepot_status udepot_begin(struct udepot_store store, struct udepot_store *transaction);

// Carries out all of a transaction's writes or none, even across a crash.
enum udepot_status udepot_commit(struct udepot_store transaction);

// Ends a transaction without its writes. UDEPOT_OK says that what it has read was sound.
enum udepot_status udepot_rollback(struct udepot_store transaction);

// Starts a transaction's next try after UDEPOT_CONFLICT, once it is its turn. After 64 tries it
// returns UDEPOT_CONFLICT itself.
enum udepot_status udepot_restart(struct udepot_store transaction);

#ifdef __cplusplus
}  // extern "C"
#endif  // __cplusplus

#endif  /* UDEPOT_H */
