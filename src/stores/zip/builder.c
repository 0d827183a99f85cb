/* Writes a new zip archive, as one value of the base store that is committed at the end. */
#include <stdlib.h>

#include "compress/compress.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "stores/zip/parts.h"

#define MOST_KEPT (64 * TL_MIB)

enum { PLAIN_VERSION = 20, WIDE_VERSION = 45, UTF8_NAME = 1 << 11, JANUARY_1_1980 = 0x21 };

/* A value that is in the archive. */
typedef struct tl_zip_member {
    tl_object base;
    int64_t header;
    uint32_t crc;
    char *kept;       /* Its bytes, or NULL. */
    bool is_streamed; /* Its header was begun before its size was known, so has room for any. */
} member;

struct tl_zip_builder {
    tl_refs refs;
    tl_kvstore *file;
    tl_generation replaced; /* The file must still have it at the end. */
    tl_flush flush;
    bool takes_streams;
    const char *comment; /* Or NULL. */
    tl_table members;    /* Changed with both the stream and the lock, so read with either. */
    tl_key_index index;  /* Of those, under the lock. */
    /* Set by the one thread that may use the stream and the fields below. */
    _Atomic uint32_t taken;
    tl_writer *stream; /* NULL once it has ended or failed. */
    tl_error failure;  /* Why it failed. Any writer may be the first to report, so all give this. */
    int64_t size, kept;
};

static void take_stream(tl_zip_builder *builder)
{
    while (atomic_exchange(&builder->taken, 1)) tl_wait(&builder->taken, 1, -1);
}

static void leave_stream(tl_zip_builder *builder)
{
    builder->taken = 0;
    tl_wake_all(&builder->taken);
}

static void end_stream(tl_zip_builder *builder)
{
    if (builder->stream) builder->stream->ops->destroy(builder->stream);
    builder->stream = NULL;
}

static tl_code check_stream(const tl_zip_builder *builder, tl_error *err)
{
    if (builder->stream) return TL_OK;
    if (!builder->failure.code) return tl_fail(err, TL_ABORTED, "The new archive is finished");
    if (err) *err = builder->failure;
    return builder->failure.code;
}

static tl_code send(void *arg, const char *data, int64_t size, tl_error *err)
{
    tl_zip_builder *builder = arg;
    builder->size += size;
    return builder->stream->ops->append(builder->stream, data, size, err);
}

static tl_code send_records(tl_zip_builder *builder, tl_builder *records, tl_error *err)
{
    const size_t size = records->length;
    records->length = 0;
    return records->failed ? tl_no_memory(err) : send(builder, records->data, (int64_t)size, err);
}

static void put(tl_builder *out, size_t width, int64_t number)
{
    tl_builder_add(out, &number, width);
}

static bool is_utf8(const char *text)
{
    size_t left = strlen(text);
    for (size_t length; left && (length = tl_utf8_length(text, left)); text += length)
        left -= length;
    return !left;
}

/* The local header and the directory's record have their middle in common. */
static void put_header(tl_builder *out, const char *name, const member *m, bool central)
{
    const bool wide_size = m->is_streamed || m->base.size >= UINT32_MAX,
               wide_offset = m->header >= UINT32_MAX;
    const int wide_bytes = 16 * wide_size + 8 * (central && wide_offset);
    const int version = wide_size || wide_offset ? WIDE_VERSION : PLAIN_VERSION;
    put(out, 4, central ? TL_ZIP_CENTRAL : TL_ZIP_LOCAL);
    if (central) put(out, 2, TL_ZIP_UNIX << 8 | version);
    put(out, 2, version);
    put(out, 2, is_utf8(name) ? UTF8_NAME : 0);
    put(out, 4, 0); /* The method and the time of day. */
    put(out, 2, JANUARY_1_1980);
    put(out, 4, m->crc);
    for (int i = 0; i < 2; i++) put(out, 4, wide_size ? UINT32_MAX : m->base.size);
    put(out, 2, (int64_t)strlen(name));
    put(out, 2, wide_bytes ? 4 + wide_bytes : 0);
    if (central) {
        put(out, 8, 0); /* No comment, the first disk, and no attributes but the mode. */
        put(out, 2, TL_ZIP_REGULAR | 0644);
        put(out, 4, tl_min(m->header, UINT32_MAX));
    }
    tl_builder_put(out, name);
    if (wide_bytes) put(out, 4, TL_ZIP_WIDE_FIELD | wide_bytes << 16);
    for (int i = 0; wide_size && i < 2; i++) put(out, 8, m->base.size);
    if (central && wide_offset) put(out, 8, m->header);
}

static void put_ending(tl_builder *out, int64_t count, int64_t start, int64_t end,
                       const char *comment)
{
    if (comment || count >= UINT16_MAX || end >= UINT32_MAX) {
        put(out, 4, TL_ZIP_END64);
        put(out, 8, TL_ZIP_END64_SIZE - 12);
        put(out, 4, WIDE_VERSION << 16 | WIDE_VERSION);
        put(out, 8, 0); /* Disk numbers. */
        for (int i = 0; i < 2; i++) put(out, 8, count);
        put(out, 8, end - start);
        put(out, 8, start);
        put(out, 8, TL_ZIP_LOCATOR);
        put(out, 8, end);
        put(out, 4, 1); /* Disks in all. */
    }
    put(out, 8, TL_ZIP_END);
    for (int i = 0; i < 2; i++) put(out, 2, tl_min(count, UINT16_MAX));
    put(out, 4, tl_min(end - start, UINT32_MAX));
    put(out, 4, tl_min(start, UINT32_MAX));
    put(out, 2, comment ? (int64_t)strlen(comment) : 0);
    if (comment) tl_builder_put(out, comment);
}

void tl_zip_builder_annotate(tl_zip_builder *builder, const char *comment)
{
    builder->comment = comment;
}

static tl_code visit_member(tl_object *base, int64_t offset, int64_t size, tl_visitor visitor,
                            void *arg, tl_error *err)
{
    const member *self = (member *)base;
    if (!self->kept)
        return tl_fail(err, TL_UNIMPLEMENTED,
                       "It cannot be read or changed until the new zip archive is finished");
    visitor(arg, self->kept + offset);
    return TL_OK;
}

static void destroy_member(tl_object *base)
{
    free(((member *)base)->kept);
    free(base);
}

static tl_code add_to_crc(void *crc, const char *data, int64_t size, tl_error *err)
{
    *(uint32_t *)crc = tl_crc32_continue(*(uint32_t *)crc, data, size);
    return TL_OK;
}

static bool looks_like_json(const tl_builder *value)
{
    size_t length = value->length;
    while (length && value->data[length - 1] == '\n') length--;
    return length && value->data[0] == '{' && value->data[length - 1] == '}';
}

static member *new_member(int64_t size, uint32_t crc)
{
    static const tl_object_ops ops = {
        .read = tl_object_read_by_visiting, .visit = visit_member, .destroy = destroy_member};
    member *m = malloc(sizeof *m);
    if (m) *m = (member){.base = {.refs = 1, .ops = &ops, .size = size}, .crc = crc};
    return m;
}

/* Takes the outcome of a step whose error is in `failure`. The stream may then end within an entry,
 * so the archive is given up. */
static tl_code settle(tl_zip_builder *builder, tl_code code, tl_error *err)
{
    builder->failure.code = code;
    if (code) end_stream(builder);
    return check_stream(builder, err);
}

static tl_code send_header(tl_zip_builder *builder, const tl_zip_value *value, member *m,
                           tl_error *err)
{
    tl_builder header = {0};
    m->header = builder->size;
    m->base.generation = tl_generation_of(&(uint64_t){(uint64_t)m->header}, 1);
    put_header(&header, value->key, m, false);
    if (m->is_streamed) tl_writer_hold(builder->stream, (int64_t)header.length + value->head_size);
    const tl_code rc = send_records(builder, &header, &builder->failure);
    free(header.data);
    return settle(builder, rc, err);
}

bool tl_zip_builder_takes_streams(const tl_zip_builder *builder)
{
    return builder->takes_streams;
}

static tl_code begin_streaming(tl_zip_value *value, tl_error *err)
{
    tl_zip_builder *builder = value->builder;
    if (!(value->streamed = new_member(0, 0))) return tl_no_memory(err);
    value->streamed->is_streamed = true;
    take_stream(builder);
    value->is_streaming = true;
    TL_TRY(check_stream(builder, err));
    TL_TRY(send_header(builder, value, value->streamed, err));
    if (!value->head_size) return TL_OK;
    return settle(builder, send(builder, value->held.data, value->head_size, &builder->failure),
                  err);
}

tl_code tl_zip_builder_stream(tl_zip_value *value, const char *data, int64_t size, tl_error *err)
{
    tl_zip_builder *builder = value->builder;
    if (!value->streamed) TL_TRY(begin_streaming(value, err));
    TL_TRY(check_stream(builder, err));
    value->streamed->crc = tl_crc32_continue(value->streamed->crc, data, size);
    value->size += size;
    return settle(builder, send(builder, data, size, &builder->failure), err);
}

/* Even an entry that is abandoned gets its true header, so that a reader can skip it. */
static tl_code complete_streamed(tl_zip_value *value, tl_error *err)
{
    tl_zip_builder *builder = value->builder;
    member *m = value->streamed;
    const int64_t head = value->head_size;
    TL_TRY(check_stream(builder, err));
    m->base.size = value->size;
    if (head)
        m->crc =
            tl_crc32_join(tl_crc32_continue(0, value->held.data, head), m->crc, value->size - head);
    tl_builder header = {0};
    put_header(&header, value->key, m, false);
    tl_writer *stream = builder->stream;
    const int64_t length = (int64_t)header.length;
    tl_error *failure = &builder->failure;
    tl_code rc = header.failed
                     ? tl_no_memory(failure)
                     : stream->ops->patch(stream, m->header, header.data, length, failure);
    if (!rc && head)
        rc = stream->ops->patch(stream, m->header + length, value->held.data, head, failure);
    free(header.data);
    tl_writer_hold(stream, 0);
    return settle(builder, rc, err);
}

static tl_code end_streaming(tl_zip_value *value, tl_error *err)
{
    if (!value->is_streaming) return TL_OK;
    const tl_code rc = complete_streamed(value, err);
    value->is_streaming = false;
    leave_stream(value->builder);
    return rc;
}

void tl_zip_builder_abandon(tl_zip_value *value)
{
    end_streaming(value, NULL);
    tl_object_drop(value->streamed);
}

static tl_code send_member(tl_zip_builder *builder, tl_zip_value *value, member *m, tl_error *err)
{
    TL_TRY(send_header(builder, value, m, err));
    TL_TRY(settle(builder, tl_zip_value_replay(value, send, builder, &builder->failure), err));
    if (!looks_like_json(&value->held) || value->size > MOST_KEPT - builder->kept) return TL_OK;
    builder->kept += value->size;
    return tl_builder_finish(&value->held, &m->kept, err);
}

/* Swaps `*m`, which is NULL to delete, with the key's member if the condition holds. The bytes of a
 * replaced member stay in the file, where nothing points to them. */
static tl_code exchange(tl_zip_builder *builder, tl_zip_value *value, member **m,
                        const tl_generation *if_equal, tl_generation *result, tl_error *err)
{
    TL_TRY(check_stream(builder, err));
    const size_t length = strlen(value->key);
    tl_entry *entry = tl_table_find(&builder->members, value->key, length);
    member *old = entry ? entry->value : NULL;
    if (if_equal && !tl_generation_equal(if_equal, old ? &old->base.generation : &tl_no_value))
        return TL_OK;
    if (*m && !(*m)->is_streamed) TL_TRY(send_member(builder, value, *m, err));
    tl_lock(builder);
    if (*m && (entry = tl_table_insert(&builder->members, value->key, length))) entry->value = *m;
    if (!*m && entry) tl_key_index_detach(&builder->index, &builder->members, entry);
    tl_unlock(builder);
    if (*m && !entry) return tl_no_memory(err);
    if (!*m) free(entry);
    *result = *m ? (*m)->base.generation : tl_no_value;
    *m = old;
    return TL_OK;
}

tl_code tl_zip_builder_commit(tl_writer *writer, bool erase, const tl_generation *if_equal,
                              tl_generation *result, tl_error *err)
{
    tl_zip_value *value = (tl_zip_value *)writer;
    uint32_t crc = 0;
    result->length = 0;
    TL_TRY(end_streaming(value, err));
    TL_TRY(tl_work_check(err));
    if (!erase && !value->streamed) TL_TRY(tl_zip_value_replay(value, add_to_crc, &crc, err));
    member *m = erase             ? NULL
                : value->streamed ? (member *)tl_object_retain(&value->streamed->base)
                                  : new_member(value->size, crc);
    if (!erase && !m) return tl_no_memory(err);
    take_stream(value->builder);
    const tl_code rc = exchange(value->builder, value, &m, if_equal, result, err);
    leave_stream(value->builder);
    tl_object_drop(m);
    return rc;
}

tl_code tl_zip_builder_open(tl_zip_builder *builder, const char *key, tl_object **out,
                            tl_error *err)
{
    *out = tl_values_get(builder, &builder->members, key);
    return TL_OK;
}

tl_code tl_zip_builder_list(tl_zip_builder *builder, const char *prefix, const tl_lister *lister,
                            tl_error *err)
{
    return tl_values_list(builder, &builder->members, &builder->index, prefix, lister, err);
}

static tl_code send_directory(tl_zip_builder *builder, tl_error *err)
{
    const int64_t start = builder->size;
    tl_builder records = {0};
    tl_code rc = TL_OK;
    for (const tl_entry *entry = builder->members.oldest; entry && !rc; entry = entry->newer) {
        put_header(&records, entry->key, entry->value, true);
        if (records.length >= TL_MIB) rc = send_records(builder, &records, err);
    }
    put_ending(&records, (int64_t)builder->members.count, start,
               builder->size + (int64_t)records.length, builder->comment);
    if (!rc) rc = send_records(builder, &records, err);
    free(records.data);
    return rc;
}

static tl_code already_exists(const tl_kvstore *file, tl_error *err)
{
    return tl_fail(err, TL_ALREADY_EXISTS, "%s exists, and a zip archive cannot be added to",
                   tl_kv_show(file, "").text);
}

static tl_code publish(tl_zip_builder *builder, tl_error *err)
{
    tl_generation result;
    tl_code rc = check_stream(builder, err);
    if (!rc) rc = send_directory(builder, err);
    if (!rc)
        rc = builder->stream->ops->commit(builder->stream, false, &builder->replaced, &result, err);
    if (rc) return tl_kv_wrap(builder->file, "", "writing", rc, err);
    if (result.length) return TL_OK;
    return tl_generation_equal(&builder->replaced, &tl_no_value)
               ? already_exists(builder->file, err)
               : tl_fail(err, TL_ABORTED, "Another writer has replaced %s meanwhile",
                         tl_kv_show(builder->file, "").text);
}

tl_code tl_zip_builder_finish(tl_zip_builder *builder, tl_code code, tl_error *err)
{
    take_stream(builder);
    if (!code) code = publish(builder, err);
    end_stream(builder);
    leave_stream(builder);
    return tl_kv_flush(builder->file, &builder->flush, code, err);
}

tl_code tl_zip_builder_create(const tl_kvstore *file, bool replace, tl_zip_builder **out,
                              tl_error *err)
{
    tl_object *old;
    *out = NULL;
    TL_TRY(
        tl_kv_wrap(file, "", "reading", tl_kv_open(file, "", TL_ACCESS_NOTHING, &old, err), err));
    const tl_generation replaced = *tl_generation_in(old);
    tl_object_release(old);
    if (old && !replace) return already_exists(file, err);
    tl_zip_builder *builder = malloc(sizeof *builder);
    if (!builder) return tl_no_memory(err);
    *builder = (tl_zip_builder){.refs = 1, .file = tl_kvstore_retain(file), .replaced = replaced};
    const tl_write_options options = {
        .flush = &builder->flush, .may_stream = true, .condition = &builder->replaced};
    tl_code rc = tl_kv_begin_write(file, "", options, &builder->stream, err);
    builder->takes_streams = !rc && builder->stream->ops->patch;
    /* This makes a local file's folders, in which large values will wait. */
    if (!rc) rc = send(builder, "", 0, err);
    if (rc) tl_zip_builder_release(builder);
    *out = rc ? NULL : builder;
    return tl_kv_wrap(file, "", "writing", rc, err);
}

void tl_zip_builder_release(tl_zip_builder *builder)
{
    if (!builder || !tl_unref(&builder->refs)) return;
    end_stream(builder);
    tl_table_clear(&builder->flush.pending, NULL);
    tl_key_index_clear(&builder->index);
    tl_table_clear(&builder->members, tl_object_drop);
    tl_kvstore_release(builder->file);
    free(builder);
}
