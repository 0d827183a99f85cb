/* Takes a value for a remote store, and holds as little of it as its commit allows.
 *
 * Lent bytes, and an object that the service can copy itself, are only referred to. Other bytes are
 * collected in memory. Once there are too many for one request, the rest is *streamed* in parts if
 * the caller and the service allow that; a part with bytes that are held for a patch is *parked*
 * until they no longer are. What is neither streamed nor fits the memory budget is collected in a
 * temporary file.
 */
#include "dtype/dtype.h"
#include "memory/spill.h"
#include "platform/file.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "stores/remote/upload.h"

/* Some servers want parts of one size, so that lasts for 62 GiB. It then doubles every so often. */
enum { EQUAL_PARTS = 8000, PARTS_PER_DOUBLING = 200 };
#define LARGEST_PART (4000 * TL_MIB)

_Static_assert(TL_SINGLE_UPLOAD % TL_PART_SIZE == 0,
               "The start of a streamed value is whole parts");

typedef struct part {
    tl_scratch buffer;
    int64_t offset, size; /* Of the bytes that it has so far. */
    int number;
} part;

typedef struct writer {
    tl_writer base;
    tl_remote *remote;
    tl_write_options options;
    int64_t size;
    bool is_sender;

    /* The value is in the first of these that is set. */
    tl_object *source;
    const char *borrowed;
    int fd; /* Unless it is -1. */
    tl_scratch collected;

    /* While it streams, `collected` is the start of the value, and is sent last. */
    tl_upload *upload;
    part filling;
    tl_builder parked; /* Parts. */
    int64_t held_start, held_end;
    bool has_sent_all;
    char key[];
} writer;

static void become_sender(writer *w)
{
    if (!w->is_sender) tl_upload_buffers_count_senders(1);
    w->is_sender = true;
}

/* ---- Collecting ---- */

static tl_code store_at(writer *w, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    if (w->fd >= 0) return tl_spill_write(w->fd, offset, data, size, err);
    if (size) memcpy(w->collected.data + offset, data, (size_t)size);
    return TL_OK;
}

static tl_code move_to_file(writer *w, tl_error *err)
{
    TL_TRY(tl_spill_open(NULL, &w->fd, err));
    const tl_code rc = store_at(w, 0, w->collected.data, w->size, err);
    tl_upload_buffer_release(&w->collected);
    return rc;
}

static tl_code grow(writer *w, int64_t capacity)
{
    tl_scratch larger = {0};
    TL_TRY(tl_upload_buffer_reserve(&larger, capacity, 0, NULL));
    if (w->size) memcpy(larger.data, w->collected.data, (size_t)w->size);
    tl_upload_buffer_release(&w->collected);
    w->collected = larger;
    return TL_OK;
}

/* The buffer does not double past what one request takes, since the rest may be streamed. */
static tl_code make_room(writer *w, int64_t size, tl_error *err)
{
    if (w->fd >= 0 || size <= w->collected.capacity) return TL_OK;
    const int64_t capacity = tl_min(tl_max(size, 2 * w->collected.capacity),
                                    size <= TL_SINGLE_UPLOAD ? TL_SINGLE_UPLOAD : INT64_MAX);
    bool has_room = tl_upload_buffers_have_plenty(capacity - w->collected.capacity);
    if (!has_room && size <= TL_SINGLE_UPLOAD)
        TL_TRY(tl_upload_buffers_await(capacity, &has_room, err));
    if (has_room && !grow(w, capacity)) return TL_OK;
    return move_to_file(w, err);
}

static tl_code collect(writer *w, const char *data, int64_t size, tl_error *err)
{
    TL_TRY(make_room(w, w->size + size, err));
    TL_TRY(store_at(w, w->size, data, size, err));
    w->size += size;
    return TL_OK;
}

/* ---- Streaming ---- */

static void end_upload(writer *w)
{
    if (w->upload) tl_upload_end(w->upload);
    free(w->upload);
    w->upload = NULL;
}

static tl_code begin_upload(writer *w, bool *has_begun, tl_error *err)
{
    tl_upload *upload = w->upload;
    const tl_upload_ops *ops = w->remote->service->uploads;
    if (ops->may_stream && !ops->may_stream(upload)) return TL_OK;
    tl_remote_change change = {.key = w->key, .id = w->options.write_id};
    if (w->options.condition && w->options.condition->length)
        change.if_equal = w->options.condition;
    tl_lineage lineage;
    TL_TRY(tl_change_foresee_lineage(w->remote, change, &lineage, err));
    upload->id = lineage.ids[0];
    upload->lineage = tl_lineage_text(&upload->arena, &lineage);
    const tl_code rc = tl_upload_begin(upload, err);
    *has_begun = !rc;
    return rc == TL_UNAVAILABLE || rc == TL_CANCELLED ? rc : TL_OK;
}

/* If the server will not begin an upload, the value is collected, and its commit tells why. */
static tl_code try_streaming(writer *w, tl_error *err)
{
    w->options.may_stream = false;
    w->upload = malloc(sizeof *w->upload);
    if (!w->upload) return tl_no_memory(err);
    *w->upload = (tl_upload){.remote = w->remote,
                             .key = w->key,
                             .may_get_condition = !w->options.is_unconditional,
                             .exchange.is_shared = true,
                             .epoch = tl_process_epoch()};
    w->filling =
        (part){.offset = TL_SINGLE_UPLOAD, .number = 1 + (int)(TL_SINGLE_UPLOAD / TL_PART_SIZE)};
    bool has_begun = false;
    const tl_code rc = begin_upload(w, &has_begun, err);
    (has_begun ? become_sender : end_upload)(w);
    return rc;
}

static int64_t size_of_part(int number)
{
    const int64_t doublings = tl_ceil_div(tl_max(number - EQUAL_PARTS, 0), PARTS_PER_DOUBLING);
    return tl_min(TL_PART_SIZE << doublings, LARGEST_PART);
}

static part *parked_parts(const writer *w, size_t *count)
{
    *count = w->parked.length / sizeof(part);
    return (part *)(void *)w->parked.data;
}

static bool is_held(const writer *w, const part *p)
{
    return tl_max(p->offset, w->held_start) < tl_min(p->offset + p->size, w->held_end);
}

/* Parks the part that is being filled, and sends all that are no longer held. */
static tl_code end_part(writer *w, tl_error *err)
{
    if (w->filling.size) {
        tl_builder_add(&w->parked, &w->filling, sizeof w->filling);
        if (w->parked.failed) return tl_no_memory(err);
        w->filling = (part){.offset = w->size, .number = w->filling.number + 1};
    }
    size_t count, kept = 0;
    part *parts = parked_parts(w, &count);
    tl_code rc = TL_OK;
    for (part *p = parts; p < parts + count; p++) {
        if (rc || is_held(w, p))
            parts[kept++] = *p;
        else
            rc = tl_upload_add_buffer(w->upload, p->number, &p->buffer, p->size, err);
    }
    w->parked.length = kept * sizeof *parts;
    return rc;
}

/* When memory is short, the writer waits for its own parts, and so never for another writer. */
static tl_code stream(writer *w, const char *data, int64_t size, tl_error *err)
{
    for (part *p = &w->filling; size;) {
        const int64_t full = size_of_part(p->number), step = tl_min(size, full - p->size);
        while (!p->buffer.data && w->upload->in_flight && !tl_upload_buffers_have_plenty(full))
            TL_TRY(tl_upload_drain(w->upload, w->upload->in_flight - 1, err));
        TL_TRY(tl_upload_buffer_reserve(&p->buffer, full, 0, err));
        memcpy(p->buffer.data + p->size, data, (size_t)step);
        data += step;
        size -= step;
        w->size += step;
        p->size += step;
        if (p->size == full) TL_TRY(end_part(w, err));
    }
    return TL_OK;
}

static tl_code send_rest(writer *w, tl_error *err)
{
    if (w->has_sent_all) return TL_OK;
    w->held_end = 0;
    TL_TRY(end_part(w, err));
    const tl_segment start = {.data = w->collected.data, .size = TL_SINGLE_UPLOAD, .fd = w->fd};
    TL_TRY(tl_upload_add(w->upload, 1, start, TL_PART_SIZE, err));
    w->has_sent_all = true;
    return TL_OK;
}

/* Returns how many of the bytes lie in the part. */
static int64_t patch_part(const part *p, int64_t offset, const char *data, int64_t size)
{
    const int64_t first = tl_max(offset, p->offset),
                  count = tl_min(offset + size, p->offset + p->size) - first;
    if (count <= 0) return 0;
    memcpy(p->buffer.data + (first - p->offset), data + (first - offset), (size_t)count);
    return count;
}

/* ---- The writer ---- */

static tl_code take_bytes(writer *w, const char *data, int64_t size, tl_error *err)
{
    if (w->options.may_stream && w->size + size > TL_SINGLE_UPLOAD) {
        const int64_t first = TL_SINGLE_UPLOAD - w->size;
        TL_TRY(collect(w, data, first, err));
        TL_TRY(try_streaming(w, err));
        data += first;
        size -= first;
    }
    return w->upload ? stream(w, data, size, err) : collect(w, data, size, err);
}

static tl_code take_stored(writer *w, tl_object *object, int64_t offset, int64_t size,
                           tl_error *err)
{
    if (object->data) return take_bytes(w, object->data + offset, size, err);
    const int64_t most = 2 * TL_PART_SIZE;
    tl_scratch space = {0};
    tl_code rc = tl_scratch_reserve(&space, tl_min(size, most), 0, err);
    for (int64_t done = 0, step; done < size && !rc; done += step) {
        step = tl_min(size - done, most);
        rc = tl_object_read(object, offset + done, step, space.data, err);
        if (!rc) rc = take_bytes(w, space.data, step, err);
    }
    tl_scratch_release(&space);
    return rc;
}

/* Takes in the bytes that it has only referred to so far. */
static tl_code stop_referring(writer *w, tl_error *err)
{
    tl_object *source = w->source;
    const char *borrowed = w->borrowed;
    const int64_t size = w->size;
    if (!source && !borrowed) return TL_OK;
    w->source = NULL;
    w->borrowed = NULL;
    w->size = 0;
    const tl_code rc =
        source ? take_stored(w, source, 0, size, err) : take_bytes(w, borrowed, size, err);
    tl_object_release(source);
    return rc;
}

static tl_code append(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    if (!w->size && size && data == w->options.lent) {
        w->borrowed = data;
        w->size = size;
        return TL_OK;
    }
    TL_TRY(stop_referring(w, err));
    return take_bytes(w, data, size, err);
}

static tl_code append_stored(tl_writer *base, tl_object *object, int64_t offset, int64_t size,
                             tl_error *err)
{
    writer *w = (writer *)base;
    const tl_remote_object *remote = tl_remote_object_of(object);
    /* An object that is at hand may have been decoded, and is then not what the server holds. */
    if (!w->size && size && size == object->size && w->options.is_unconditional && remote &&
        remote->held_size < size && tl_remote_copies_from(&w->remote->kv, &remote->remote->kv)) {
        w->source = tl_object_retain(object);
        w->size = size;
        return TL_OK;
    }
    TL_TRY(stop_referring(w, err));
    return take_stored(w, object, offset, size, err);
}

static void hold(tl_writer *base, int64_t size)
{
    writer *w = (writer *)base;
    w->held_start = w->size;
    w->held_end = w->size + size;
}

static tl_code patch(tl_writer *base, int64_t offset, const char *data, int64_t size, tl_error *err)
{
    writer *w = (writer *)base;
    TL_TRY(stop_referring(w, err));
    if (!w->upload) return store_at(w, offset, data, size, err);
    int64_t done = tl_clamp(TL_SINGLE_UPLOAD - offset, 0, size);
    if (done) TL_TRY(store_at(w, offset, data, done, err));
    size_t count;
    const part *parked = parked_parts(w, &count);
    for (size_t i = 0; i < count; i++) done += patch_part(&parked[i], offset, data, size);
    done += patch_part(&w->filling, offset, data, size);
    return done == size
               ? TL_OK
               : tl_fail(err, TL_INTERNAL, "The bytes to be patched have been uploaded already");
}

static tl_code patch_start(tl_writer *base, const char *data, int64_t size, tl_error *err)
{
    return patch(base, 0, data, size, err);
}

static tl_code erase_key(writer *w, tl_remote_change change, tl_generation *result, tl_error *err)
{
    tl_kv *kv = &w->remote->kv;
    change.may_be_gone = w->options.may_be_gone;
    TL_TRY(tl_change_commit(w->remote, change, true, result, err));
    if (!result->length || !w->options.tidy || !kv->ops->remove_folder) return TL_OK;
    char name[TL_MAX_KEY];
    stpcpy(name, w->key);
    for (char *end; (end = strrchr(name, '/')) && end > name + w->options.root_length;) {
        *end = '\0';
        if (!kv->ops->remove_folder(kv, name)) break;
    }
    return TL_OK;
}

static tl_code commit(tl_writer *base, bool erase, const tl_generation *if_equal,
                      tl_generation *result, tl_error *err)
{
    writer *w = (writer *)base;
    tl_remote_change change = {.key = w->key, .id = w->options.write_id, .if_equal = if_equal};
    *result = (tl_generation){0};
    if (erase) return erase_key(w, change, result, err);
    if (w->source && !if_equal) {
        tl_remote_change copy = change;
        copy.source = tl_remote_object_of(w->source);
        copy.value.size = w->size;
        TL_TRY(tl_change_commit(w->remote, copy, false, result, err));
        if (result->length) return TL_OK;
    }
    if (w->source) TL_TRY(stop_referring(w, err));
    if (w->upload && if_equal && w->options.is_unconditional)
        return tl_fail(err, TL_INTERNAL, "The upload was begun without a condition");
    if (w->upload) TL_TRY(send_rest(w, err));
    if (w->collected.data) become_sender(w);
    change.upload = w->upload;
    change.value = (tl_segment){
        .data = w->borrowed ? w->borrowed : w->collected.data, .size = w->size, .fd = w->fd};
    return tl_change_commit(w->remote, change, false, result, err);
}

static void destroy(tl_writer *base)
{
    writer *w = (writer *)base;
    end_upload(w);
    if (w->is_sender) tl_upload_buffers_count_senders(-1);
    size_t count;
    part *parked = parked_parts(w, &count);
    for (size_t i = 0; i < count; i++) tl_upload_buffer_release(&parked[i].buffer);
    free(parked);
    tl_upload_buffer_release(&w->filling.buffer);
    tl_upload_buffer_release(&w->collected);
    tl_object_release(w->source);
    tl_os_close(w->fd);
    free(w);
}

static const tl_writer_ops writer_ops = {.append = append,
                                         .append_stored = append_stored,
                                         .patch_start = patch_start,
                                         .commit = commit,
                                         .destroy = destroy,
                                         .hold = hold,
                                         .patch = patch};

tl_code tl_remote_begin_write(tl_kv *kv, const char *key, const tl_write_options *options,
                              tl_writer **out, tl_error *err)
{
    tl_remote *remote = (tl_remote *)kv;
    if (!remote->service->put)
        return tl_fail(err, TL_UNIMPLEMENTED, "The \"%s\" store is read-only", kv->ops->name);
    if (!*key) return tl_invalid(err, "Invalid key: it is empty");
    if (!tl_is_utf8(key, strlen(key))) return tl_invalid(err, "Invalid key: it is not UTF-8");
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    /* There is no lock to take. A random pause keeps writers that collided from doing so again. */
    if (options->exclusive) TL_TRY(tl_work_sleep(1e-3 * (double)(tl_os_random() % 20), err));
    writer *w = malloc(sizeof *w + strlen(key) + 1);
    if (!w) return tl_no_memory(err);
    *w = (writer){.base.ops = &writer_ops, .remote = remote, .options = *options, .fd = -1};
    if (!options->write_id) w->options.write_id = tl_os_random();
    memcpy(w->key, key, strlen(key) + 1);
    *out = &w->base;
    return TL_OK;
}
