/* Prints the size and the key of each value in a store, however many there are. */
#include <inttypes.h>
#include <stdio.h>

#include <tensorlith/tensorlith.h>

static tl_code print_page(void *user, const tl_list_entry *entries, size_t count, tl_error *err)
{
    (void)err;
    for (size_t i = 0; i < count; i++) {
        fprintf(user, "%" PRId64 "\t", entries[i].size);
        /* Keys are any bytes, so those that a terminal could act on are escaped. */
        for (const char *at = entries[i].key; *at; at++)
            fprintf(user, *at >= ' ' && *at <= '~' ? "%c" : "\\x%02x", (unsigned char)*at);
        fputc('\n', user);
    }
    return TL_OK;
}

int main(int argc, char **argv)
{
    if (argc != 2) {
        fprintf(stderr, "usage: %s FOLDER/ | URL | SPEC\n", argv[0]);
        return 2;
    }
    tl_error err;
    tl_kvstore *store;
    tl_code rc = tl_kvstore_open(argv[1], NULL, &store, &err);
    if (!rc) rc = tl_kvstore_list_pages(store, NULL, print_page, stdout, &err);
    tl_kvstore_release(store);
    if (rc) fprintf(stderr, "%s: %s\n", tl_code_name(rc), err.message);
    return rc != TL_OK;
}
