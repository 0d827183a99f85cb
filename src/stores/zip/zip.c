/* The `zip` store. Every request opens the archive, and so sees whether its directory changed. */
#include "kv/archive.h"
#include "kv/safe.h"
#include "platform/bytes.h"
#include "platform/lock.h"
#include "stores/zip/parts.h"

typedef struct zip_store {
    tl_kv base;
    /* Under the lock. */
    tl_zip_directory *directory;
    tl_zip_builder *builder;
} zip_store;

static tl_zip_directory *cached_directory(zip_store *self)
{
    tl_lock(self);
    tl_zip_directory *directory = self->directory;
    if (directory) tl_ref(&directory->refs);
    tl_unlock(self);
    return directory;
}

static tl_zip_builder *current_builder(tl_kv *kv)
{
    tl_lock(kv);
    tl_zip_builder *builder = ((zip_store *)kv)->builder;
    if (builder) tl_ref((tl_refs *)builder);
    tl_unlock(kv);
    return builder;
}

/* The part of the archive that is likely to be read first for this part of an entry. */
static tl_access first_access(const tl_zip_directory *directory, const char *key, tl_access access)
{
    enum { USUAL_EXTRAS = 128 };
    if (!directory)
        return (tl_access){.offset = -TL_ZIP_TAIL, .size = TL_ZIP_TAIL, .scattered = false};
    const tl_zip_entry *entry = key ? tl_zip_find(directory, key) : NULL;
    if (!entry) return TL_ACCESS_NOTHING;
    int64_t offset = 0, size = access.size ? entry->stored_size : 0;
    if (!entry->method) {
        offset = tl_clamp(access.offset < 0 ? size + access.offset : access.offset, 0, size);
        size = tl_min(access.size, size - offset);
    }
    const int64_t start = entry->start;
    if (start) return (tl_access){.offset = start + offset, .size = size, .scattered = false};
    const int64_t header = TL_ZIP_LOCAL_SIZE + (int64_t)strlen(key) + USUAL_EXTRAS;
    return (tl_access){
        .offset = entry->header, .size = header + (offset ? 0 : size), .scattered = false};
}

static bool describes(const tl_zip_directory *directory, const tl_object *archive)
{
    return directory && archive->revision && directory->revision == archive->revision &&
           directory->archive_size == archive->size &&
           tl_generation_equal(&directory->generation, &archive->generation);
}

/* An archive without a revision has its directory read for every request. Its entries need not be
 * checked that often. */
static void keep_checks(const tl_zip_directory *old, tl_zip_directory *fresh)
{
    if (!old || old->count != fresh->count || old->archive_size != fresh->archive_size ||
        !tl_generation_equal(&old->generation, &fresh->generation))
        return;
    for (size_t i = 0; i < old->count && !old->revision; i++)
        if (old->entries[i].found_crc == fresh->entries[i].crc)
            fresh->entries[i].found_crc = fresh->entries[i].crc;
}

/* Whatever the outcome, release both results. `*archive` is NULL if there is no such file. */
static tl_code open_archive(zip_store *self, const char *key, tl_access access, tl_object **archive,
                            tl_zip_directory **directory, tl_error *err)
{
    *directory = cached_directory(self);
    TL_TRY(
        tl_kv_open(self->base.bases[0], "", first_access(*directory, key, access), archive, err));
    if (!*archive || describes(*directory, *archive)) return TL_OK;
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    tl_zip_directory_release(*directory);
    TL_TRY(tl_zip_directory_read(*archive, directory, err));
    tl_ref(&(*directory)->refs);
    tl_lock(self);
    tl_zip_directory *old = self->directory;
    self->directory = *directory;
    tl_unlock(self);
    keep_checks(old, *directory);
    tl_zip_directory_release(old);
    return TL_OK;
}

/* A store that has a read set is the source of a job, which vouches for what it has read. */
static tl_zip_checking checking_of(const tl_kv *kv)
{
    const tl_json *given = tl_json_get(kv->spec, "check_partial_reads");
    if (kv->read_set || tl_json_is_true(given)) return TL_ZIP_CHECK_ALL;
    return given ? TL_ZIP_CHECK_NO_PART : TL_ZIP_CHECK_CHEAP;
}

static tl_code open_value(tl_kv *kv, const char *key, tl_access access, tl_object **out,
                          tl_error *err)
{
    tl_zip_builder *builder = current_builder(kv);
    tl_zip_directory *directory = NULL;
    tl_object *archive = NULL;
    tl_code rc = builder ? tl_zip_builder_open(builder, key, out, err)
                         : open_archive((zip_store *)kv, key, access, &archive, &directory, err);
    tl_zip_entry *entry = !rc && archive ? tl_zip_find(directory, key) : NULL;
    if (entry)
        rc = kv->safe && entry->method
                 ? tl_unsafe(err, "the zip entry is compressed")
                 : tl_zip_entry_open(archive, directory, entry, checking_of(kv), out, err);
    tl_object_release(archive);
    tl_zip_directory_release(directory);
    tl_zip_builder_release(builder);
    return rc;
}

static tl_code list_directory(const tl_zip_directory *directory, const char *prefix,
                              const tl_lister *lister, tl_error *err)
{
    char folder[TL_MAX_KEY] = "";
    for (size_t i = tl_zip_lower_bound(directory, prefix); i < directory->count; i++) {
        const char *name = directory->entries[i].name;
        if (!tl_starts_with(name, prefix)) break;
        if (*folder && tl_starts_with(name, folder)) continue;
        const char *slash = lister->shallow ? strchr(name + strlen(prefix), '/') : NULL;
        if (slash) *(char *)tl_put_bytes(folder, name, (size_t)(slash + 1 - name)) = '\0';
        TL_TRY(tl_lister_report(lister, slash ? folder : name, directory->entries[i].size, err));
    }
    return TL_OK;
}

static tl_code list(tl_kv *kv, const char *prefix, const tl_lister *lister, tl_error *err)
{
    tl_zip_builder *builder = current_builder(kv);
    tl_zip_directory *directory = NULL;
    tl_object *archive = NULL;
    tl_code rc = builder ? tl_zip_builder_list(builder, prefix, lister, err)
                         : tl_kv_wrap(kv->bases[0], "", "reading",
                                      open_archive((zip_store *)kv, NULL, TL_ACCESS_NOTHING,
                                                   &archive, &directory, err),
                                      err);
    if (!rc && archive) rc = list_directory(directory, prefix, lister, err);
    tl_object_release(archive);
    tl_zip_directory_release(directory);
    tl_zip_builder_release(builder);
    return rc;
}

static tl_code begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                           tl_writer **out, tl_error *err)
{
    tl_zip_builder *builder = current_builder(kv);
    if (!builder)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "A zip archive cannot be changed; use copy to write a new one");
    const tl_code rc =
        tl_zip_is_key(key) && !tl_starts_with(key, "./")
            ? tl_zip_value_create(builder, kv->bases[0], key, options, out, err)
            : tl_invalid(err, "Invalid key: it has a part that is empty, \".\" or \"..\"");
    tl_zip_builder_release(builder);
    return rc;
}

static tl_code begin_archive(const tl_kvstore *store, bool replace, tl_error *err)
{
    zip_store *self = (zip_store *)store->kv;
    tl_zip_builder *builder;
    TL_TRY(tl_zip_builder_create(self->base.bases[0], replace, &builder, err));
    tl_lock(self);
    const bool busy = self->builder;
    if (!busy) self->builder = builder;
    tl_unlock(self);
    if (!busy) return TL_OK;
    tl_zip_builder_release(builder);
    return tl_fail(err, TL_FAILED_PRECONDITION, "The archive is already being written");
}

static void annotate_archive(const tl_kvstore *store, const char *comment)
{
    tl_zip_builder_annotate(((zip_store *)store->kv)->builder, comment);
}

static tl_code finish_archive(const tl_kvstore *store, tl_code code, tl_error *err)
{
    zip_store *self = (zip_store *)store->kv;
    tl_lock(self);
    tl_zip_builder *builder = self->builder;
    self->builder = NULL;
    tl_unlock(self);
    if (builder) code = tl_zip_builder_finish(builder, code, err);
    tl_zip_builder_release(builder);
    return code;
}

/* TensorStore compresses what it writes by "compression". It makes no difference to reading. */
static tl_code normalize(tl_arena *arena, tl_json *spec, tl_error *err)
{
    TL_TRY(tl_json_member_bool(spec, "check_partial_reads", &(bool){false}, err));
    return tl_json_member_choice(spec, "compression", TL_NAMES("store", "deflate", "zstd", "xz"),
                                 &(int){0}, err);
}

static bool recognizes(const char *head, size_t size)
{
    return size >= TL_ZIP_END_SIZE &&
           (tl_load_le32(head) == TL_ZIP_LOCAL || tl_load_le32(head) == TL_ZIP_END);
}

static tl_code init(tl_kv *kv, tl_error *err)
{
    return TL_OK;
}

static void destroy(tl_kv *kv)
{
    tl_zip_directory_release(((zip_store *)kv)->directory);
    tl_zip_builder_release(((zip_store *)kv)->builder);
}

static tl_kv_metrics metrics;

const tl_kv_ops tl_zip_store = {
    .name = "zip",
    .noun = "",
    .size = sizeof(zip_store),
    .resources = tl_adapter_resources,
    .defaults = "{\"compression\":\"deflate\"}",
    .members = TL_NAMES("base", "check_partial_reads"),
    .archive = &(const tl_archive_ops){.extensions = TL_NAMES(".zip", ".ozx"),
                                       .begin = begin_archive,
                                       .annotate = annotate_archive,
                                       .finish = finish_archive},
    .normalize = normalize,
    .schemes = TL_NAMES("zip"),
    .metrics = &metrics,
    .init = init,
    .destroy = destroy,
    .identify = tl_adapter_identify,
    .open = open_value,
    .list = list,
    .begin_write = begin_write,
    .recognizes = recognizes,
    .is_safe = true,
};
