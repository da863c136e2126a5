// Counts its own runs, in a store or on a server.
//
//     cc example.c $(pkg-config --cflags --libs udepot) -o example
//     ./example app.udepot
//     ./example udepot://127.0.0.1:7411

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <udepot.h>

static udepot_status check(udepot_status status) {
    if (status < 0) {
        fprintf(stderr, "error: %s\n", udepot_last_error());
        exit(EXIT_FAILURE);
    }
    return status;
}

// Reads, adds one, and writes on the condition that nobody else has meanwhile.
static uint64_t increment(udepot_store store, const char *key) {
    for (;;) {
        uint64_t count = 0;
        udepot_terms terms = {.condition = UDEPOT_IF_ABSENT};
        udepot_value old;
        if (check(udepot_get(store, key, strlen(key), &old)) == UDEPOT_OK) {
            memcpy(&count, old.data, old.len < sizeof count ? old.len : sizeof count);
            terms = (udepot_terms){.condition = UDEPOT_IF_VERSION, .version = old.version};
            udepot_value_free(&old);
        }
        count++;
        udepot_status status =
            udepot_put(store, key, strlen(key), &count, sizeof count, &terms, NULL);
        if (status != UDEPOT_CONDITION_FAILED) {
            check(status);
            return count;
        }
    }
}

int main(int argc, char **argv) {
    if (argc != 2) {
        fprintf(stderr, "usage: %s PATH | udepot://HOST:PORT\n", argv[0]);
        return EXIT_FAILURE;
    }
    udepot_store store;
    if (strstr(argv[1], "://")) {
        check(udepot_connect(argv[1], NULL, &store));
    } else {
        const char *const options[] = {"capacity=64M", NULL};
        check(udepot_open(argv[1], options, &store));
    }
    printf("run %" PRIu64 "\n", increment(store, "runs"));
    check(udepot_close(store));
    return EXIT_SUCCESS;
}
