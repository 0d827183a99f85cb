/* Keeps a window of an upload's parts in flight: each that ends makes room for the next. */
#include "stores/remote/upload.h"

#include "platform/lock.h"

enum { MAX_PARTS = 10000, PARTS_IN_FLIGHT = 32 };

typedef struct part {
    tl_request request;
    tl_link link;
    int number;
    tl_scratch buffer; /* Empty if the bytes are borrowed. */
} part;

static const tl_upload_ops *ops_of(const tl_upload *upload)
{
    return upload->remote->service->uploads;
}

tl_code tl_upload_begin(tl_upload *upload, tl_error *err)
{
    upload->exchange.client = &upload->remote->client;
    upload->epoch = tl_process_epoch();
    TL_TRY(tl_arena_check(&upload->arena, ops_of(upload)->begin(upload, err), err));
    upload->is_open = true;
    return TL_OK;
}

static part *new_part(tl_upload *upload, int number, tl_segment bytes)
{
    while (upload->entries.length < (size_t)number * sizeof(char *) && !upload->entries.failed)
        tl_builder_add(&upload->entries, &(const char *){""}, sizeof(char *));
    part *p = upload->entries.failed ? NULL : malloc(sizeof *p);
    if (!p) return NULL;
    *p = (part){.request = {.method = "PUT", .body = {bytes}, .checksum = upload->checksum},
                .number = number};
    p->request.target = ops_of(upload)->address(upload, number, &p->request.arena);
    tl_list_append(&upload->parts, &p->link);
    upload->in_flight++;
    return p;
}

static void free_part(tl_upload *upload, part *p)
{
    tl_list_remove(&upload->parts, &p->link);
    upload->in_flight--;
    tl_request_release(&p->request);
    tl_upload_buffer_release(&p->buffer);
    free(p);
}

/* It also takes in the parts that have finished, however few are in flight. */
tl_code tl_upload_drain(tl_upload *upload, int most, tl_error *err)
{
    if (upload->epoch != tl_process_epoch())
        return tl_fail(err, TL_FAILED_PRECONDITION,
                       "The write was begun before the process forked");
    for (tl_request *request;;) {
        const bool waits = upload->in_flight > most;
        TL_TRY(tl_exchange_next(&upload->exchange, waits, &request, err));
        if (!request && waits) return tl_fail(err, TL_ABORTED, "A part of the upload has failed");
        if (!request) return tl_arena_check(&upload->arena, TL_OK, err);
        if (!tl_succeeded(request)) return tl_request_fail(request, err);
        part *p = (part *)request;
        ((const char **)upload->entries.data)[p->number - 1] =
            ops_of(upload)->describe(upload, p->number, &request->reply, &upload->arena);
        free_part(upload, p);
    }
}

static tl_code add_checksum(void *parts, int64_t index, tl_error *err)
{
    return tl_request_add_checksum(&((part **)parts)[index]->request, err);
}

/* One core computes MD5 more slowly than a network takes the bytes, so all do. */
tl_code tl_upload_add(tl_upload *upload, int first, tl_segment bytes, int64_t part_size,
                      tl_error *err)
{
    while (bytes.size) {
        TL_TRY(tl_upload_drain(upload, PARTS_IN_FLIGHT - 1, err));
        part *fresh[PARTS_IN_FLIGHT];
        int count = 0;
        while (bytes.size && upload->in_flight < PARTS_IN_FLIGHT && count < tl_pool_cores()) {
            tl_segment piece = bytes;
            piece.size = tl_min(part_size, bytes.size);
            if (!(fresh[count++] = new_part(upload, first++, piece))) return tl_no_memory(err);
            bytes.offset += piece.size;
            bytes.size -= piece.size;
        }
        TL_TRY(tl_parallel_for(count, 0, add_checksum, (void *)fresh, err));
        for (int i = 0; i < count; i++)
            TL_TRY(tl_exchange_add(&upload->exchange, &fresh[i]->request, err));
    }
    return TL_OK;
}

tl_code tl_upload_add_buffer(tl_upload *upload, int number, tl_scratch *buffer, int64_t size,
                             tl_error *err)
{
    tl_code rc = number > MAX_PARTS ? tl_invalid(err, "The value is too large for one upload")
                                    : tl_upload_drain(upload, PARTS_IN_FLIGHT - 1, err);
    part *p =
        rc ? NULL : new_part(upload, number, (tl_segment){.data = buffer->data, .size = size});
    if (!p) {
        tl_upload_buffer_release(buffer);
        return rc ? rc : tl_no_memory(err);
    }
    p->buffer = *buffer;
    *buffer = (tl_scratch){0};
    return tl_exchange_add(&upload->exchange, &p->request, err);
}

void tl_upload_end(tl_upload *upload)
{
    if (upload->epoch != tl_process_epoch()) return; /* It is still the parent's. */
    tl_exchange_end(&upload->exchange);
    while (upload->parts.first) free_part(upload, TL_CONTAINER_OF(upload->parts.first, part, link));
    if (upload->is_open && ops_of(upload)->keeps_parts)
        tl_remote_discard(upload->remote, upload->target);
    if (upload->staged) tl_remote_discard(upload->remote, upload->staged);
    free(upload->entries.data);
    tl_arena_free(&upload->arena);
}

static tl_code complete(tl_upload *upload, tl_remote_change *change, tl_error *err)
{
    TL_TRY(tl_upload_drain(upload, 0, err));
    tl_builder text = {0};
    for (size_t i = 0; i < upload->entries.length / sizeof(char *); i++)
        tl_builder_put(&text, ((const char **)upload->entries.data)[i]);
    const char *manifest = tl_builder_keep(&text, &change->arena);
    TL_TRY(ops_of(upload)->complete(upload, change, manifest, err));
    if (!change->outcome) upload->is_open = false;
    return TL_OK;
}

tl_code tl_change_put_parts(tl_remote *remote, tl_remote_change *change, tl_error *err)
{
    if (change->upload) return complete(change->upload, change, err);
    tl_upload upload = {
        .remote = remote, .key = change->key, .lineage = change->lineage, .id = change->id};
    const int64_t part_size = tl_max(TL_PART_SIZE, tl_ceil_div(change->value.size, MAX_PARTS));
    tl_code rc = tl_arena_check(&change->arena, TL_OK, err);
    if (!rc) rc = tl_upload_begin(&upload, err);
    if (!rc) rc = tl_upload_add(&upload, 1, change->value, part_size, err);
    if (!rc) rc = complete(&upload, change, err);
    tl_upload_end(&upload);
    return rc;
}
