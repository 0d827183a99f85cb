/* The `file` store: its options, and how keys become paths. */
#include "stores/file/journal/journal.h"

#include <stdlib.h>

static tl_code configure_sync(void *state, const tl_json *value, tl_error *err)
{
    *(bool *)state = tl_json_is_true(value);
    return tl_json_is(value, TL_JSON_BOOL) ? TL_OK : tl_json_expected(value, "boolean", err);
}

static tl_code configure_locking(void *state, const tl_json *value, tl_error *err)
{
    tl_file_locking *locking = state;
    int mode = TL_LOCKING_OS;
    TL_TRY(tl_json_check_members(value, TL_NAMES("mode", "acquire_timeout"), err));
    TL_TRY(tl_json_member_choice(value, "mode", TL_NAMES("os", "lockfile", "none", "non_atomic"),
                                 &mode, err));
    locking->mode = (unsigned)mode;
    locking->timeout = 60;
    return tl_json_member_duration(value, "acquire_timeout", &locking->timeout, err);
}

/* The store chooses between reading and mapping by itself, so only the last has an effect. */
enum { MODE_DEFAULT, MODE_MEMMAP, MODE_DIRECT };

static tl_code configure_mode(void *state, const tl_json *value, tl_error *err)
{
    TL_TRY(tl_json_check_members(value, TL_NAMES("mode"), err));
    return tl_json_member_choice(value, "mode", TL_NAMES("default", "memmap", "direct"), state,
                                 err);
}

/* Only checked: a failed system call is reported at once. */
static tl_code configure_retries(void *state, const tl_json *value, tl_error *err)
{
    int64_t count;
    double seconds;
    TL_TRY(
        tl_json_check_members(value, TL_NAMES("max_retries", "initial_delay", "max_delay"), err));
    TL_TRY(tl_json_member_int(value, "max_retries", 0, INT64_MAX, &count, err));
    TL_TRY(tl_json_member_duration(value, "initial_delay", &seconds, err));
    return tl_json_member_duration(value, "max_delay", &seconds, err);
}

const tl_resource_type tl_file_io_concurrency = {.name = "file_io_concurrency",
                                                 .defaults = "{\"limit\":\"shared\"}",
                                                 .state_size = sizeof(tl_semaphore),
                                                 .configure = tl_configure_concurrency};
const tl_resource_type tl_file_io_sync = {.name = "file_io_sync",
                                          .defaults = "true",
                                          .state_size = sizeof(bool),
                                          .configure = configure_sync,
                                          .is_setting = true};
const tl_resource_type tl_file_io_locking = {.name = "file_io_locking",
                                             .defaults = "{}",
                                             .state_size = sizeof(tl_file_locking),
                                             .configure = configure_locking,
                                             .is_setting = true};
const tl_resource_type tl_file_io_mode = {.name = "file_io_mode",
                                          .defaults = "{}",
                                          .state_size = sizeof(int),
                                          .configure = configure_mode,
                                          .is_setting = true};
const tl_resource_type tl_file_io_retries = {
    .name = "file_io_retries",
    .defaults = "{\"initial_delay\":\"1s\",\"max_delay\":\"32s\",\"max_retries\":0}",
    .state_size = 0,
    .configure = configure_retries,
    .is_setting = true};

static const char *as_folder(tl_arena *arena, const char *path)
{
    if (!path || *path != '/') return NULL;
    return tl_arena_printf(arena, tl_ends_with(path, "/") ? "%s" : "%s/", path);
}

static tl_code init(tl_kv *base, tl_error *err)
{
    tl_file_kv *kv = (tl_file_kv *)base;
    void *sync, *locking, *concurrency, *mode;
    TL_TRY(tl_context_state(&base->arena, base->context, &tl_file_io_sync, base->spec, &sync, err));
    TL_TRY(tl_context_state(&base->arena, base->context, &tl_file_io_locking, base->spec, &locking,
                            err));
    TL_TRY(tl_context_state(&base->arena, base->context, &tl_file_io_concurrency, base->spec,
                            &concurrency, err));
    TL_TRY(tl_context_state(&base->arena, base->context, &tl_file_io_mode, base->spec, &mode, err));
    kv->reads_directly = *(int *)mode == MODE_DIRECT;
    kv->sync = kv->will_sync = *(bool *)sync;
    kv->locking = *(tl_file_locking *)locking;
    kv->concurrency = ((tl_semaphore *)concurrency)->limit ? concurrency : NULL;
    char folder[TL_MAX_KEY];
    kv->working_folder =
        as_folder(&base->arena, tl_os_getcwd(folder, sizeof folder) ? NULL : folder);
    kv->home = as_folder(&base->arena, getenv("HOME"));
    tl_file_note_root(kv, base->opened_at);
    return TL_OK;
}

static void destroy(tl_kv *base)
{
    tl_file_kv *kv = (tl_file_kv *)base;
    if (kv->has_mappings) tl_file_forget_all(kv);
}

static tl_code check_key(const char *key, tl_error *err)
{
    const size_t suffix = strlen(TL_PRIVATE_SUFFIX);
    for (const char *part = key;; part++) {
        size_t length = strcspn(part, "/");
        if (length <= 2 && strspn(part, ".") >= length)
            return tl_invalid(err, "Invalid key: it has a part that is empty, \".\" or \"..\"");
        part += length;
        if (length >= suffix && memcmp(part - suffix, TL_PRIVATE_SUFFIX, suffix) == 0)
            return tl_invalid(err, "Invalid key: names that end in \"" TL_PRIVATE_SUFFIX
                                   "\" are reserved");
        if (length == strlen(TL_MARK_STEM) && tl_starts_with(part - length, TL_MARK_STEM) && !*part)
            return tl_invalid(err, "Invalid key: the name \"" TL_MARK_STEM "\" is reserved");
        if (*part) continue;
        return tl_is_removed_name(part - length)
                   ? tl_invalid(err, "Invalid key: NFS or FUSE gives such names to removed files")
                   : TL_OK;
    }
}

static const char *base_of(const tl_kv *base, const char **path)
{
    const tl_file_kv *kv = (const tl_file_kv *)base;
    if (**path == '/') return "";
    if (!kv->home || !tl_starts_with(*path, "~/"))
        return kv->working_folder ? kv->working_folder : "./";
    *path += 2;
    return kv->home;
}

tl_code tl_file_path(const tl_file_kv *kv, const char *key, tl_path *path, tl_error *err)
{
    const char *base = base_of(&kv->base, &key);
    size_t base_length = strlen(base), key_length = strlen(key);
    if (base_length + key_length >= TL_MAX_KEY)
        return tl_invalid(err, "The path is longer than the limit of %d bytes", TL_MAX_KEY - 1);
    memcpy(path->text, base, base_length);
    memcpy(path->text + base_length, key, key_length + 1);
    return TL_OK;
}

tl_generation tl_file_generation(const char *path, const tl_os_status *status)
{
    bool is_signed = status->modified % TL_SIGNATURE_PERIOD == TL_SIGNATURE, may_recur = false;
    if (is_signed) {
        const tl_os_mount mount = tl_os_mount_of(path, status->device);
        tl_generation digest;
        if (tl_file_goes_by_digest(mount, status) && tl_file_digest_path(path, status, &digest))
            return digest;
        is_signed = !mount.revalidates;
        may_recur = tl_file_has_doubtful_time(mount, status);
    }
    tl_generation generation = tl_generation_of(
        (uint64_t[]){status->device, is_signed ? 0 : status->inode, (uint64_t)status->modified}, 3);
    if (may_recur) generation.bytes[0] = TL_MAY_RECUR;
    return generation;
}

/* A mount such as sshfs numbers a file anew once the kernel has forgotten it. */
static void stabilize(const tl_kv *kv, const char *key, tl_generation *generation)
{
    tl_path path;
    uint64_t numbers[3];
    if (generation->length != 1 + sizeof numbers) return;
    memcpy(numbers, generation->bytes + 1, sizeof numbers);
    if (!tl_file_path((const tl_file_kv *)kv, key, &path, NULL) &&
        !tl_os_mount_of(path.text, numbers[0]).revalidates)
        *generation = tl_generation_of(&numbers[2], 1);
}

/* Devices are numbered anew. An adapter's own generation has another length. */
static void make_lasting(tl_generation *generation)
{
    enum { DEVICE_END = 1 + sizeof(uint64_t), REST = 2 * sizeof(uint64_t) };
    if (generation->length != DEVICE_END + REST) return;
    memmove(generation->bytes, generation->bytes + DEVICE_END, REST);
    generation->length = REST;
}

/* A folder has many spellings but one inode. */
static const char *identify(tl_kv *kv, const char *folder, tl_arena *arena)
{
    tl_path path;
    tl_os_status status;
    if (tl_file_path((tl_file_kv *)kv, folder, &path, NULL) || tl_os_stat(path.text, &status))
        return NULL;
    return tl_arena_printf(arena, "file:%ju:%ju", (uintmax_t)status.device,
                           (uintmax_t)status.inode);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_file_store = {
    .name = "file",
    .noun = "local file ",
    .size = sizeof(tl_file_kv),
    .resources = (const tl_resource_type *const[]){&tl_file_io_concurrency, &tl_file_io_locking,
                                                   &tl_file_io_mode, &tl_file_io_retries,
                                                   &tl_file_io_sync, NULL},
    .defaults = "{}",
    .metrics = &metrics,
    .identify = identify,
    .init = init,
    .destroy = destroy,
    .check_key = check_key,
    .base_of = base_of,
    .open = tl_file_open,
    .list = tl_file_list,
    .begin_write = tl_file_begin_write,
    .flush = tl_file_flush,
    .locate = tl_file_locate,
    .stabilize = stabilize,
    .make_lasting = make_lasting,
    .begin_commit = tl_file_begin_commit,
    .isolate = tl_file_isolate,
    .yield = tl_pins_yield,
};
