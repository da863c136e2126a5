// Checks what the others left in a store, and leaves its own: relay PATH [WRITER...]

#include <stdio.h>
#include <string.h>

#include <udepot.h>

static int fail(const char *what) {
    fprintf(stderr, "%s: %s\n", what, udepot_last_error());
    return 1;
}

int main(int argc, char **argv) {
    udepot_store store, pool;
    if (argc < 2 || udepot_open(argv[1], NULL, &store)) return fail("open");
    if (udepot_pool_open(store, "relais-\xc3\xa9-\xf0\x9f\x93\xa6", &pool)) return fail("pool");
    for (int place = 2; place < argc; place++) {
        udepot_value value;
        if (udepot_get(pool, argv[place], strlen(argv[place]), &value)) return fail(argv[place]);
        bool is_right = value.len == 3 && !memcmp(value.data, "\0\xff\n", 3) &&
                        value.flags == 0x80000001 && value.expiry_ms > 0;
        udepot_value_free(&value);
        if (!is_right) return fail(argv[place]);
    }
    const udepot_terms terms = {.flags = 0x80000001, .ttl_ms = 86400000};
    if (udepot_put(pool, "c", 1, "\0\xff\n", 3, &terms, NULL)) return fail("put");
    return udepot_close(pool) || udepot_close(store) ? fail("close") : 0;
}
