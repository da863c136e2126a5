// Times gets through the C library: gets PATH KEYS VALUE_BYTES SECONDS
// It prints how many it made, and in how many seconds, after a run as long that does not count.

#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include <udepot.h>

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec / 1e9;
}

static int fail(void) {
    fprintf(stderr, "a get failed or was wrong: %s\n", udepot_last_error());
    return EXIT_FAILURE;
}

int main(int argc, char **argv) {
    const char *const options[] = {"read_only=true", "read_cache=64M", NULL};
    udepot_store store;
    if (argc != 5 || udepot_open(argv[1], options, &store)) return fail();
    const uint64_t keys = strtoull(argv[2], NULL, 10), bytes = strtoull(argv[3], NULL, 10);
    for (int counts = 0; counts < 2; counts++) {
        const double start = now();
        uint64_t gets = 0;
        for (; now() - start < atof(argv[4]); gets += keys) {
            for (uint64_t key = 0; key < keys; key++) {
                const uint64_t name = __builtin_bswap64(key);
                udepot_value value;
                if (udepot_get(store, &name, sizeof name, &value) || value.len != bytes) return fail();
                udepot_value_free(&value);
            }
        }
        if (counts) printf("%.0f %f\n", (double)gets, now() - start);
    }
    return udepot_close(store) ? fail() : EXIT_SUCCESS;
}
