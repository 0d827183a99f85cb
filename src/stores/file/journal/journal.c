/* Writes and reads journals, and spells the names of staged files. */
#include "stores/file/journal/journal.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "compress/compress.h"

#define MAGIC "tensorlith journal "
#define TITLE MAGIC "1\n"
#define ERASED_SUFFIX ".gone" TL_PRIVATE_SUFFIX

/* The title is followed by "STATE CHECKSUM\nID\n" and the tops. The checksum covers all after it.
 */
enum {
    STATE_AT = sizeof TITLE - 1,
    CHECKSUM_AT = STATE_AT + 2,
    ID_AT = CHECKSUM_AT + 9,
    TOPS_AT = ID_AT + TL_ID_DIGITS + 1,
    LARGEST = 256 << 20
};

static void put_checksum(const char *data, size_t size, char out[static 11])
{
    snprintf(out, 11, " %08" PRIx32 "\n",
             tl_crc32_continue(0, data + ID_AT, (int64_t)size - ID_AT));
}

void tl_journal_format(tl_builder *out, uint64_t id, tl_journal_state state, const tl_builder *tops)
{
    tl_builder_printf(out, TITLE "%c 00000000\n%016" PRIx64 "\n", state, id);
    if (tops->length) tl_builder_add(out, tops->data, tops->length);
    out->failed |= tops->failed;
    if (out->failed) return;
    char checksum[11];
    put_checksum(out->data, out->length, checksum);
    memcpy(out->data + STATE_AT + 1, checksum, 10);
}

/* One byte cannot be torn, and overwriting it needs no space. */
int tl_journal_decide(int fd)
{
    const char state = TL_COMMITTED;
    return tl_os_write_all(fd, &state, 1, STATE_AT);
}

static tl_code damaged(const char *mark, tl_error *err)
{
    return tl_fail(err, TL_DATA_LOSS,
                   "The journal \"%s\" of an atomic commit is damaged, so the values beside it may "
                   "be half changed",
                   mark);
}

static tl_code check(const char *mark, const char *data, size_t size, uint64_t *id, tl_error *err)
{
    if (tl_starts_with(data, MAGIC) && strtol(data + strlen(MAGIC), NULL, 10) > 1)
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The journal \"%s\" of an atomic commit needs a newer version of tensorlith",
                       mark);
    if (size < TOPS_AT || !tl_starts_with(data, TITLE)) return damaged(mark, err);
    char checksum[11];
    put_checksum(data, size, checksum);
    const char state = data[STATE_AT];
    *id = tl_file_parse_id(data + ID_AT);
    if (memcmp(data + STATE_AT + 1, checksum, 10) != 0 || !*id ||
        (state != TL_UNDECIDED && state != TL_COMMITTED && state != TL_AS_ABOVE))
        return damaged(mark, err);
    for (const char *top = data + TOPS_AT; top < data + size; top += strlen(top) + 1)
        if ((*top != TL_TOP_KEPT && *top != TL_TOP_MADE) || top[1] != '/' ||
            !tl_ends_with(top, "/") || strlen(top) > TL_MAX_KEY || top + strlen(top) == data + size)
            return damaged(mark, err);
    return TL_OK;
}

static tl_code fail_to_load(const char *mark, int cause, char **data, tl_error *err)
{
    free(*data);
    *data = NULL;
    return cause == ESTALE ? TL_OK : tl_fail_os(err, cause, "Cannot read \"%s\"", mark);
}

/* Leaves `*data` NULL if another host has removed the mark. */
static tl_code load(int fd, const char *mark, char **data, size_t *size, tl_error *err)
{
    tl_os_status status;
    int cause = tl_os_fstat(fd, &status);
    if (cause) return fail_to_load(mark, cause, data, err);
    if (status.kind != TL_OS_REGULAR || status.size > LARGEST) return damaged(mark, err);
    *data = calloc(1, (size_t)status.size + 1);
    if (!*data) return tl_no_memory(err);
    int64_t done;
    cause = tl_os_read_all(fd, *data, status.size, TL_OS_AT_POSITION, &done);
    *size = (size_t)done;
    return cause ? fail_to_load(mark, cause, data, err) : TL_OK;
}

static tl_code read_mark(const char *path, bool for_writer, tl_journal *out, bool *as_above,
                         tl_builder *tops, tl_error *err)
{
    *out = (tl_journal){0};
    *as_above = false;
    tl_path mark;
    tl_os_status status;
    tl_path_beside(path, TL_MARK, &mark);
    if (for_writer) TL_TRY(tl_file_revalidate(mark.text, err));
    /* Where the folder cannot be searched, nor can its values be had. */
    int cause = for_writer ? tl_os_lstat(mark.text, &status) : tl_file_probe(mark.text, &status);
    if (tl_is_missing(cause) || cause == EACCES || cause == ELOOP) return TL_OK;
    if (cause) return tl_fail_os(err, cause, "Cannot examine \"%s\"", mark.text);
    if (status.kind != TL_OS_REGULAR) return damaged(mark.text, err);
    int fd;
    cause = tl_os_open(mark.text, TL_OS_READ | TL_OS_UNTRUSTED, &fd);
    if (cause)
        return tl_is_missing(cause) ? TL_OK
                                    : tl_fail_os(err, cause, "Cannot open \"%s\"", mark.text);
    /* In this order, the state of a commit that was found dead is final. */
    out->live = tl_os_probe_lock(fd, 0, 0) == EAGAIN;
    char *data = NULL;
    size_t size = 0;
    tl_code rc = load(fd, mark.text, &data, &size, err);
    tl_os_close(fd);
    if (!rc && data) rc = check(mark.text, data, size, &out->id, err);
    if (!rc && data) {
        out->goes_by_lease = for_writer && tl_goes_by_lease(mark.text, &status, out->id);
        if (out->goes_by_lease) out->lease_left = tl_file_lease_left(mark.text, &status);
        out->live |= out->lease_left > 0;
        out->committed = data[STATE_AT] == TL_COMMITTED;
        *as_above = data[STATE_AT] == TL_AS_ABOVE;
        if (tops) tl_builder_add(tops, data + TOPS_AT, size - TOPS_AT);
        if (tops && tops->failed) rc = tl_no_memory(err);
    }
    free(data);
    return rc;
}

static tl_code find(const char *path, bool for_writer, tl_journal *out, tl_builder *tops,
                    tl_error *err)
{
    bool as_above;
    TL_TRY(read_mark(path, for_writer, out, &as_above, tops, err));
    if (!as_above) return TL_OK;
    tl_path folder;
    TL_TRY(tl_path_resolve(tl_path_beside(path, "", &folder), &folder, err));
    for (tl_journal above; as_above && tl_path_up(&folder);) {
        TL_TRY(read_mark(folder.text, for_writer, &above, &as_above, NULL, err));
        if (above.id != out->id) break;
        out->committed = above.committed;
    }
    return TL_OK;
}

tl_code tl_journal_read(const char *path, tl_journal *out, tl_error *err)
{
    return find(path, false, out, NULL, err);
}

tl_code tl_journal_find(const char *path, tl_journal *out, tl_builder *tops, tl_error *err)
{
    return find(path, true, out, tops, err);
}

const char *tl_staged_path(const char *path, uint64_t id, tl_fate fate, tl_path *out)
{
    snprintf(out->text, sizeof out->text, "%.*s.%016" PRIx64 "%s", (int)TL_MAX_KEY, path, id,
             fate == TL_ERASED ? ERASED_SUFFIX : TL_PRIVATE_SUFFIX);
    return out->text;
}

tl_fate tl_staged_parse(const char *name, uint64_t *id, size_t *length)
{
    if (!tl_ends_with(name, TL_PRIVATE_SUFFIX)) return TL_KEPT;
    const bool erased = tl_ends_with(name, ERASED_SUFFIX);
    const size_t tail = 1 + TL_ID_DIGITS + strlen(erased ? ERASED_SUFFIX : TL_PRIVATE_SUFFIX);
    if (strlen(name) <= tail) return TL_KEPT;
    *length = strlen(name) - tail;
    *id = name[*length] == '.' ? tl_file_parse_id(name + *length + 1) : 0;
    if (!*id || (*length <= 2 && strspn(name, ".") >= *length)) return TL_KEPT;
    return erased ? TL_ERASED : TL_REPLACED;
}

tl_code tl_staged_find(const char *path, uint64_t id, tl_fate *out, tl_error *err)
{
    for (*out = TL_REPLACED; *out <= TL_ERASED; ++*out) {
        tl_path staged;
        tl_os_status status;
        const int cause = tl_os_lstat(tl_staged_path(path, id, *out, &staged), &status);
        if (!cause && status.kind != TL_OS_FOLDER) return TL_OK;
        if (cause && !tl_is_missing(cause))
            return tl_fail_os(err, cause, "Cannot examine \"%s\"", staged.text);
    }
    *out = TL_KEPT;
    return TL_OK;
}
