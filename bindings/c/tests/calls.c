// Every function, on a file and on a server: calls DIRECTORY ADDRESS
// Afterwards, forks beside the file that this has left: calls DIRECTORY --fork

#define _GNU_SOURCE
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include <udepot.h>

#define REQUIRE(truth) require(truth, #truth, __LINE__)
#define OK(call) REQUIRE((call) == UDEPOT_OK)
#define TEXT(literal) literal, sizeof literal - 1

static void require(bool truth, const char *source, int line) {
    if (!truth) {
        fprintf(stderr, "line %d: %s\nthe last error: %s\n", line, source, udepot_last_error());
        abort();
    }
}

static bool is(const udepot_value *value, const char *text) {
    return value->data && value->len == strlen(text) && !memcmp(value->data, text, value->len);
}

static void keys(udepot_store store) {
    udepot_value value;
    uint64_t version;
    REQUIRE(udepot_get(store, TEXT("k"), &value) == UDEPOT_ABSENT && !value.data);
    udepot_terms terms = {.condition = UDEPOT_IF_ABSENT, .flags = 7, .ttl_ms = 3600000};
    OK(udepot_put(store, TEXT("k"), TEXT("v"), &terms, &version));
    REQUIRE(udepot_put(store, TEXT("k"), TEXT("w"), &terms, NULL) == UDEPOT_CONDITION_FAILED);
    REQUIRE(udepot_last_conflict(NULL) == version);
    OK(udepot_get(store, TEXT("k"), &value));
    REQUIRE(is(&value, "v") && value.version == version && value.flags == 7 && value.expiry_ms);
    udepot_value_free(&value);
    udepot_value_free(&value);

    OK(udepot_touch(store, TEXT("k"), 0));
    OK(udepot_put(store, TEXT("a\0b"), NULL, 0, NULL, NULL));
    const udepot_key many[] = {{TEXT("k")}, {TEXT("a")}, {TEXT("a\0b")}};
    udepot_value values[3];
    OK(udepot_get_many(store, many, 3, values));
    REQUIRE(is(&values[0], "v") && !values[0].expiry_ms && !values[1].data && is(&values[2], ""));
    for (int place = 0; place < 3; place++) udepot_value_free(&values[place]);

    terms = (udepot_terms){.condition = UDEPOT_IF_VERSION, .version = version + 1};
    REQUIRE(udepot_delete(store, TEXT("k"), &terms) == UDEPOT_CONDITION_FAILED);
    OK(udepot_delete(store, TEXT("k"), NULL));
    REQUIRE(udepot_delete(store, TEXT("k"), NULL) == UDEPOT_ABSENT);
    REQUIRE(udepot_touch(store, TEXT("k"), 1) == UDEPOT_ABSENT);
    OK(udepot_flush(store));
}

static void batches_and_scans(udepot_store store) {
    udepot_operation batch[] = {
        {UDEPOT_PUT, TEXT("b:1"), TEXT("one"), {0}},
        {UDEPOT_DELETE, TEXT("a\0b"), NULL, 0, {0}},
        {UDEPOT_REQUIRE, TEXT("b:2"), NULL, 0, {.condition = UDEPOT_IF_PRESENT}},
    };
    uint64_t versions[3];
    size_t position;
    udepot_value key, value;
    REQUIRE(udepot_apply(store, batch, 3, versions) == UDEPOT_CONDITION_FAILED);
    REQUIRE(udepot_last_conflict(&position) == 0 && position == 2);
    REQUIRE(udepot_get(store, TEXT("b:1"), &value) == UDEPOT_ABSENT);
    OK(udepot_apply(store, batch, 2, versions));
    OK(udepot_put(store, TEXT("c"), TEXT("other"), NULL, NULL));

    udepot_scan scan;
    OK(udepot_scan_open(store, TEXT("b:"), true, &scan));
    OK(udepot_scan_next(scan, &key, &value));
    REQUIRE(is(&key, "b:1") && is(&value, "one") && value.version == versions[0] && !versions[1]);
    udepot_value_free(&key);
    udepot_value_free(&value);
    REQUIRE(udepot_scan_next(scan, &key, NULL) == UDEPOT_ABSENT);
    OK(udepot_scan_close(scan));
    REQUIRE(udepot_scan_next(scan, &key, &value) == UDEPOT_CLOSED);
}

static void note_small(void *context, const udepot_pool_info *pool) {
    if (!strcmp(pool->name, "small")) *(udepot_pool_info *)context = *pool;
}

static void pools(udepot_store store) {
    static const char large[2000];
    udepot_store pool;
    udepot_pool_info info = {0};
    REQUIRE(udepot_pool_open(store, "small", &pool) == UDEPOT_NO_SUCH_POOL);
    OK(udepot_pool_create(store, "small", 1000));
    REQUIRE(udepot_pool_create(store, "small", 0) == UDEPOT_POOL_EXISTS);
    OK(udepot_pool_open(store, "small", &pool));
    REQUIRE(udepot_put(pool, TEXT("k"), large, sizeof large, NULL, NULL) == UDEPOT_FULL);
    OK(udepot_put(pool, TEXT("k"), TEXT("v"), NULL, NULL));
    OK(udepot_pool_list(store, note_small, &info));
    REQUIRE(info.keys == 1 && info.quota_bytes == 1000);
    OK(udepot_clear(pool));
    REQUIRE(udepot_delete(pool, TEXT("k"), NULL) == UDEPOT_ABSENT);
    OK(udepot_pool_drop(store, "small"));
    REQUIRE(udepot_delete(pool, TEXT("k"), NULL) == UDEPOT_NO_SUCH_POOL);
    OK(udepot_close(pool));

    udepot_usage before, after;
    OK(udepot_get_usage(store, &before));
    OK(udepot_grow(store, 2 * before.capacity_bytes));
    OK(udepot_get_usage(store, &after));
    REQUIRE(after.capacity_bytes == 2 * before.capacity_bytes && after.used_bytes > 0);
}

static void mistakes(udepot_store store) {
    static const char long_key[65537];
    udepot_value value;
    REQUIRE(udepot_get(store, NULL, 1, &value) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_get(store, "k", (size_t)-1, &value) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_get(store, TEXT("k"), NULL) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_put(store, long_key, sizeof long_key, NULL, 0, NULL, NULL) == UDEPOT_TOO_LARGE);
    REQUIRE(udepot_pool_create(store, "\xff", 0) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_pool_list(store, NULL, NULL) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_flush((udepot_store){0}) == UDEPOT_CLOSED);
    REQUIRE(udepot_scan_close((udepot_scan){store.id}) == UDEPOT_CLOSED);
}

static void *work_until_closed(void *store) {
    udepot_status status;
    do {
        udepot_value value;
        status = udepot_put(*(udepot_store *)store, TEXT("t"), TEXT("v"), NULL, NULL);
        if (status == UDEPOT_OK) {
            status = udepot_get(*(udepot_store *)store, TEXT("t"), &value);
            udepot_value_free(&value);
        }
    } while (status == UDEPOT_OK);
    REQUIRE(status == UDEPOT_CLOSED);
    return NULL;
}

static void closing(udepot_store store) {
    udepot_store pool;
    udepot_scan scan;
    udepot_value kept, key;
    pthread_t threads[4];
    OK(udepot_pool_open(store, "", &pool));
    OK(udepot_scan_open(store, NULL, 0, false, &scan));
    for (int place = 0; place < 4; place++) {
        REQUIRE(!pthread_create(&threads[place], NULL, work_until_closed, &pool));
    }
    while (udepot_get(store, TEXT("t"), &kept) == UDEPOT_ABSENT) usleep(1000);
    OK(udepot_close(store));
    for (int place = 0; place < 4; place++) REQUIRE(!pthread_join(threads[place], NULL));
    REQUIRE(is(&kept, "v"));
    udepot_value_free(&kept);
    REQUIRE(udepot_get(store, TEXT("t"), &kept) == UDEPOT_CLOSED);
    REQUIRE(udepot_scan_next(scan, &key, NULL) == UDEPOT_CLOSED);
    REQUIRE(udepot_close(store) == UDEPOT_CLOSED);
    OK(udepot_scan_close(scan));
    OK(udepot_close(pool));
}

// A thread of the library's that took this signal would end the process.
static void signals(void) {
    sigset_t set;
    int got;
    sigemptyset(&set);
    sigaddset(&set, SIGUSR1);
    REQUIRE(!pthread_sigmask(SIG_BLOCK, &set, NULL) && !kill(getpid(), SIGUSR1));
    usleep(50000);
    REQUIRE(!sigwait(&set, &got) && got == SIGUSR1);
}

static void *churn_handles(void *store) {
    udepot_store pool;
    while (udepot_pool_open(*(udepot_store *)store, "", &pool) == UDEPOT_OK) OK(udepot_close(pool));
    return NULL;
}

// Another thread may be using the table of handles at the moment of the fork.
static void forking(udepot_store store) {
    udepot_store pool;
    pthread_t thread;
    OK(udepot_pool_open(store, "", &pool));
    REQUIRE(!pthread_create(&thread, NULL, churn_handles, &pool));
    for (int round = 0; round < 100; round++) {
        int status;
        pid_t child = fork();
        if (!child) {
            alarm(20);
            _exit(udepot_close(store) != UDEPOT_CLOSED || !strstr(udepot_last_error(), "fork"));
        }
        REQUIRE(waitpid(child, &status, 0) == child && !status);
    }
    OK(udepot_close(pool));
    REQUIRE(!pthread_join(thread, NULL));
}

static void views_and_ranges(udepot_store store) {
    udepot_store pool, snapshot, transaction;
    udepot_scan scan;
    udepot_value key, value;
    int64_t sum;
    OK(udepot_pool_create(store, "feed", 0));
    OK(udepot_pool_open(store, "feed", &pool));
    OK(udepot_range_open(pool, NULL, false, &scan));
    REQUIRE(udepot_scan_next(scan, &key, NULL) == UDEPOT_NOT_ORDERED);
    OK(udepot_scan_close(scan));
    OK(udepot_set_ordered(pool, true));
    OK(udepot_snapshot(pool, &snapshot));

    OK(udepot_begin(pool, &transaction));
    OK(udepot_increment(transaction, TEXT("n:1"), 5, NULL));
    OK(udepot_increment(pool, TEXT("n:1"), -2, &sum));
    REQUIRE(sum == -2 && udepot_commit(transaction) == UDEPOT_CONFLICT);
    OK(udepot_restart(transaction));
    OK(udepot_increment(transaction, TEXT("n:1"), 5, NULL));
    OK(udepot_put(transaction, TEXT("n:2"), TEXT("v"), NULL, NULL));
    REQUIRE(udepot_clear(transaction) == UDEPOT_INVALID_ARGUMENT);
    OK(udepot_commit(transaction));
    OK(udepot_close(transaction));

    const udepot_range range = {.prefix = {TEXT("n:")}, .after = {TEXT("n:2")}, .reverse = true};
    OK(udepot_range_open(pool, &range, true, &scan));
    OK(udepot_scan_next(scan, &key, &value));
    REQUIRE(is(&key, "n:1") && is(&value, "3"));
    udepot_value_free(&key);
    udepot_value_free(&value);
    REQUIRE(udepot_scan_next(scan, &key, NULL) == UDEPOT_ABSENT);
    OK(udepot_scan_close(scan));

    REQUIRE(udepot_get(snapshot, TEXT("n:1"), &value) == UDEPOT_ABSENT);
    REQUIRE(udepot_delete(snapshot, TEXT("n:1"), NULL) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(udepot_rollback(snapshot) == UDEPOT_INVALID_ARGUMENT);
    OK(udepot_close(snapshot));
    OK(udepot_close(pool));
    OK(udepot_pool_drop(store, "feed"));
}

static udepot_status open_with(const char *path, const char *option, udepot_store *store) {
    const char *const options[] = {"capacity=32M", option, NULL};
    return udepot_open(path, options, store);
}

static udepot_store last;

// By now the thread's own variables are gone.
static void close_at_exit(void) {
    OK(udepot_put(last, TEXT("k"), TEXT("v"), NULL, NULL));
    OK(udepot_close(last));
    REQUIRE(udepot_close(last) == UDEPOT_CLOSED && udepot_last_error());
}

int main(int argc, char **argv) {
    REQUIRE(argc == 3 && !chdir(argv[1]) && strchr(udepot_version(), '.'));
    udepot_store stores[2], other;
    if (!strcmp(argv[2], "--fork")) {
        OK(open_with("s", "read_only=true", &other));
        forking(other);
        return udepot_close(other);
    }
    REQUIRE(open_with("s", "create=false", &other) == UDEPOT_NO_SUCH_STORE);
    REQUIRE(open_with("s", "colour=red", &other) == UDEPOT_INVALID_ARGUMENT);
    REQUIRE(strstr(udepot_last_error(), "colour"));
    REQUIRE(open_with("s", "sync", &other) == UDEPOT_INVALID_ARGUMENT);
    // A library with debug assertions panics at this one.
    REQUIRE(open_with("s", "panic=", &other) == UDEPOT_INTERNAL);

    OK(open_with("s", NULL, &stores[0]));
    REQUIRE(open_with("s", NULL, &other) == UDEPOT_LOCKED);
    OK(udepot_connect(argv[2], NULL, &stores[1]));
    for (int place = 0; place < 2; place++) {
        keys(stores[place]);
        batches_and_scans(stores[place]);
        pools(stores[place]);
        views_and_ranges(stores[place]);
        mistakes(stores[place]);
        signals();
        closing(stores[place]);
    }
    OK(open_with("s", "read_only=true", &other));
    REQUIRE(udepot_delete(other, TEXT("t"), NULL) == UDEPOT_READ_ONLY);
    OK(udepot_close(other));

    OK(open_with("s", NULL, &last));
    OK(udepot_put(last, TEXT("k"), TEXT("v"), NULL, NULL));
    return atexit(close_at_exit);
}
