/* What the fuzzers share. Each NAME_fuzz.c defines `fuzzer`, and seeds/NAME.py makes its seeds. */
#ifndef TL_TESTS_FUZZ_H
#define TL_TESTS_FUZZ_H

#include "kv/kv.h"
#include "tensorlith/tensorlith.h"
#include "util/arena.h"

extern const struct fuzzer {
    /* Handles one input. The arena is freed afterwards. */
    void (*run)(tl_arena *arena, const char *data, size_t size);
    /* A root store that it uses beside "memory". No other can be opened, whatever an input says. */
    bool uses_files, uses_network;
    bool keeps_json; /* Mutations leave the files of a bundle that are JSON alone. */
} fuzzer;

/* libFuzzer's entry, which calls it. The limits are lowered first, so that an allocation of 256 MiB
 * is one that no limit covers. An input that takes five seconds of processor time is a finding. */
int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size);

/* Reports a finding unless the condition holds. */
#define REQUIRE(condition) ((condition) ? (void)0 : fuzz_fail(#condition, __FILE__, __LINE__))
_Noreturn void fuzz_fail(const char *condition, const char *file, int line);

/* Waits for a future, and has the arena release it. Gives its value, or NULL if it failed. A
 * failure must have a message, and a code that bad input can explain. */
void *fuzz_await(tl_arena *arena, tl_future *future);

/* The same for a job, whose report must be JSON. */
void fuzz_job(tl_arena *arena, tl_future *job);

/* Opens a store that the arena releases, or gives NULL. */
tl_kvstore *fuzz_kvstore(tl_arena *arena, const char *spec, tl_context *context);

/* Lists a store, and reads the first few values whole and in part. */
void fuzz_read_keys(tl_arena *arena, const tl_kvstore *store);

/* Reads what is there: an array, or the first members of a group. */
void fuzz_read_anything(tl_arena *arena, const char *spec, unsigned flags, tl_context *context);

/* Takes a bundle whose first file is a checkpoint's. Reads it, and if it is small, copies it. */
void fuzz_use_checkpoint(tl_arena *arena, const char *data, size_t size);

/* Changes one element, which merges with what is stored. */
void fuzz_write_array(tl_arena *arena, const tl_array *array);

/* Opens an array that the arena releases, or gives NULL. */
tl_array *fuzz_open(tl_arena *arena, const char *spec, unsigned flags, tl_context *context);

/* Asks for all that describes an array, and reads up to a few thousand elements at either end. */
void fuzz_read_array(tl_arena *arena, const tl_array *array);

/* ---- bundle.c: one input that holds several files, each after a line "--8<-- NAME" ---- */

#define FUZZ_MARKER "\n--8<-- "

typedef struct fuzz_file {
    const char *name, *data; /* Both terminated. */
    size_t size;
} fuzz_file;

typedef struct fuzz_bundle {
    fuzz_file head; /* What comes before the first file. */
    fuzz_file files[32];
    int count;
} fuzz_bundle;

fuzz_bundle fuzz_unbundle(tl_arena *arena, const char *data, size_t size);

/* A copy of the file's bytes, to be changed. */
char *fuzz_edit(tl_arena *arena, fuzz_file *file);

/* A new context, which the arena releases, in whose "memory://" store the files lie. */
tl_context *fuzz_store(tl_arena *arena, const fuzz_bundle *bundle);

#endif
