/* Starts saves, and checks what they are given. */
#include <libdeflate.h>

#include "memory/buffer.h"
#include "platform/lock.h"
#include "platform/os.h"

#include "kernel/walk.h"
#include "ops/checkpoint/checkpoint.h"
#include "spec/containers.h"

/* A run that has to be gathered stays in the processor's cache. */
#define DENSE_RUN (8 * TL_MIB)
#define GATHERED_RUN TL_MIB

static tl_code gather(const tl_buffer *part, tl_scratch *space, tl_error *err)
{
    TL_TRY(tl_scratch_reserve(space, tl_buffer_bytes(part), 0, err));
    const tl_buffer dense = tl_buffer_dense(NULL, part->dtype, part->rank, part->shape, TL_ORDER_C);
    const tl_element_op op = tl_op_store(part->dtype, false);
    tl_walk walk = {0};
    for (int d = 0; d < part->rank; d++)
        tl_walk_add(
            &walk,
            (tl_line){.count = part->shape[d], .to = dense.strides[d], .from = part->strides[d]});
    tl_walk_simplify(&walk);
    tl_walk_run(&walk, space->data, part->data, &op);
    return TL_OK;
}

static bool is_as_stored(const tl_buffer *buffer)
{
    int64_t stride = buffer->dtype->size;
    for (int d = buffer->rank; d-- > 0; stride *= buffer->shape[d])
        if (buffer->shape[d] > 1 && buffer->strides[d] != stride) return false;
    return !tl_op_store(buffer->dtype, false).run;
}

static tl_code give_runs(const tl_buffer *buffer, tl_bytes_taker take, void *arg, tl_error *err)
{
    const int64_t bytes = tl_buffer_bytes(buffer);
    if (!bytes) return TL_OK;
    TL_TRY(tl_work_check(err));
    const bool direct = is_as_stored(buffer);
    const int64_t limit = direct ? DENSE_RUN : GATHERED_RUN;
    int d = 0;
    while (d < buffer->rank && buffer->shape[d] == 1) d++;
    if (bytes <= limit || d == buffer->rank) {
        tl_scratch space = {0};
        tl_code rc = direct ? TL_OK : gather(buffer, &space, err);
        if (!rc) rc = take(arg, (tl_bytes){direct ? buffer->data : space.data, bytes}, err);
        tl_scratch_release(&space);
        return rc;
    }
    const int64_t step = tl_max(limit / (bytes / buffer->shape[d]), 1);
    tl_buffer part = *buffer;
    for (int64_t at = 0; at < buffer->shape[d]; at += step) {
        part.data = (char *)buffer->data + at * buffer->strides[d];
        part.shape[d] = tl_min(step, buffer->shape[d] - at);
        TL_TRY(give_runs(&part, take, arg, err));
    }
    return TL_OK;
}

typedef struct run_taker {
    tl_bytes_taker take;
    void *arg;
} run_taker;

static tl_code take_part(void *arg, const tl_buffer *part, tl_error *err)
{
    const run_taker *taker = arg;
    return give_runs(part, taker->take, taker->arg, err);
}

tl_code tl_tensor_runs(const tl_named_tensor *t, tl_bytes_taker take, void *arg, tl_error *err)
{
    return t->device ? tl_device_stream_out(t->device, &t->buffer, take_part,
                                            &(run_taker){take, arg}, err)
                     : give_runs(&t->buffer, take, arg, err);
}

static tl_code check_tensor(const tl_named_tensor *t, bool in_parts, tl_error *err)
{
    const tl_buffer *buffer = &t->buffer;
    TL_TRY(tl_buffer_check(buffer, err));
    if (tl_dtype_holds_strings(buffer->dtype))
        return tl_invalid(err, "A checkpoint cannot hold the type %s", buffer->dtype->name);
    if (!t->shape != !t->origin) return tl_invalid(err, "A piece needs a shape and an origin");
    if (t->shape && !in_parts) return tl_invalid(err, "Only a save in parts takes pieces");
    for (int d = 0; t->shape && d < buffer->rank; d++)
        if (t->origin[d] < 0 || t->shape[d] < t->origin[d] ||
            t->shape[d] - t->origin[d] < buffer->shape[d])
            return tl_invalid(err, "A piece of shape %s at %s does not lie within the shape %s",
                              tl_show_shape(buffer->rank, buffer->shape).text,
                              tl_show_shape(buffer->rank, t->origin).text,
                              tl_show_shape(buffer->rank, t->shape).text);
    if (tl_product(buffer->rank, t->shape ? t->shape : buffer->shape, buffer->dtype->size) >> 60)
        return tl_invalid(err, "It is too large");
    return TL_OK;
}

tl_code tl_add_to_checksum(void *sum, tl_bytes run, tl_error *err)
{
    *(uint32_t *)sum = libdeflate_crc32(*(uint32_t *)sum, run.data, (size_t)run.size);
    return TL_OK;
}

tl_code tl_tensor_checksum(const tl_named_tensor *tensor, uint32_t *out, tl_error *err)
{
    *out = 0;
    TL_TRY(check_tensor(tensor, true, err));
    return tl_tensor_runs(tensor, tl_add_to_checksum, out, err);
}

/* One of the tensors that were given under a name. Only pieces share one. */
typedef struct given_tensor {
    const tl_named_tensor *tensor;
    const struct given_tensor *next;
} given_tensor;

/* Puts the tensors in the order of the outline. */
static tl_code arrange(tl_saving *s, tl_table *given, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    const tl_json *tree = tl_json_get(s->options, "tree");
    const bool is_part = tl_json_get(s->options, "staging");
    tl_json *flat = NULL;
    given_tensor *links = tl_arena_array(arena, s->count + 1, sizeof *links);
    if (!links) return tl_no_memory(err);
    for (size_t i = 0; i < s->count; i++) {
        const char *name = s->tensors[i].name;
        const tl_code rc = check_tensor(&s->tensors[i], is_part, err);
        if (rc) return tl_wrap(err, rc, "In tensor \"%s\"", name);
        for (size_t at = 0, length = strlen(name), step; at < length; at += step) {
            step =
                tl_starts_with(name + at, "\xc0\x80") ? 2 : tl_utf8_length(name + at, length - at);
            if (!step) return tl_invalid(err, "The name of tensor %zu is not UTF-8", i);
        }
        tl_entry *entry = tl_table_insert(given, name, strlen(name));
        if (!entry) return tl_no_memory(err);
        if (entry->value && !s->tensors[i].shape)
            return tl_invalid(err, "Two tensors have the name \"%s\"", name);
        if (!tree && !entry->value) tl_tree_add_tensor(arena, &flat, name);
        links[i] = (given_tensor){.tensor = &s->tensors[i], .next = entry->value};
        entry->value = &links[i];
    }
    TL_TRY(tl_outline_create(arena,
                             tree   ? tree
                             : flat ? flat
                                    : tl_tree_empty(arena),
                             NULL, &s->outline, err));
    if (!is_part && s->outline->tensors.count != s->count)
        return tl_invalid(err, "The tree has %zu tensors, but %zu were given",
                          s->outline->tensors.count, s->count);
    s->tensors = tl_arena_array(arena, s->count + 1, sizeof *s->tensors);
    s->folders = tl_arena_array(arena, s->count + 1, sizeof *s->folders);
    TL_TRY(tl_arena_check(arena, TL_OK, err));
    size_t i = 0;
    for (const tl_entry *named = s->outline->tensors.oldest; named; named = named->newer) {
        tl_entry *entry = tl_table_find(given, named->key, named->length);
        if (!entry && !is_part)
            return tl_invalid(err, "No tensor was given for \"%s\"", named->key);
        for (const given_tensor *one = entry ? entry->value : NULL; one; one = one->next, i++) {
            s->tensors[i] = *one->tensor;
            s->folders[i] = named->value;
            tl_work_expect(tl_buffer_bytes(&s->tensors[i].buffer));
        }
        if (entry) entry->value = NULL;
    }
    for (const tl_entry *entry = given->oldest; entry; entry = entry->newer)
        if (entry->value) return tl_invalid(err, "The tree has no tensor \"%s\"", entry->key);
    return TL_OK;
}

static tl_saving *latest;

static void leave_line(void *saving)
{
    tl_lock(&latest);
    tl_saving **link = &latest;
    while (*link != saving) link = &(*link)->earlier;
    *link = (*link)->earlier;
    tl_unlock(&latest);
}

static void join_line(tl_saving *s)
{
    s->epoch = tl_process_epoch();
    tl_lock(&latest);
    s->earlier = latest;
    latest = s;
    tl_unlock(&latest);
    tl_arena_adopt(&s->base.arena, s, leave_line, NULL);
}

static bool must_wait(const tl_saving *s)
{
    tl_lock(&latest);
    const tl_saving *other = s->earlier;
    while (other && !(other->epoch == s->epoch && tl_streq(other->path, s->path)))
        other = other->earlier;
    tl_unlock(&latest);
    return other;
}

/* Saves to one path go in the order of the calls, so that the last one stays. */
tl_code tl_saving_begin_stage(tl_saving *s, tl_error *err)
{
    while (must_wait(s)) TL_TRY(tl_work_sleep(1e-3, err));
    return tl_output_is_in_place(s->output) ? TL_OK : tl_output_begin(s->output, err);
}

void tl_saving_let_go(tl_saving *s)
{
    if (s->copied) tl_promise_finish(s->copied, NULL);
}

/* Finds the layout that the path asks for. */
static tl_code prepare(tl_saving *s, const tl_checkpoint_layout **layout, tl_error *err)
{
    s->started = tl_os_time();
    if (s->unlocated.code && err) *err = s->unlocated;
    TL_TRY(s->unlocated.code);
    const tl_format *named = tl_container_named_like(s->output->file);
    *layout = named ? tl_checkpoint_layout_of(named) : tl_checkpoint_layouts[0];
    return tl_output_adapt(s->output, err);
}

static tl_code save(tl_saving *s, tl_error *err)
{
    const tl_checkpoint_layout *layout;
    if (!s->unlocated.code) TL_TRY(tl_checkpoint_check_name(&s->base.arena, s->output, err));
    TL_TRY(prepare(s, &layout, err));
    TL_TRY(tl_json_member_bool(s->options, "compress", &s->compress, err));
    s->attrs = tl_json_get(s->options, "attrs");
    if (s->attrs && (s->attrs->kind != TL_JSON_OBJECT || tl_json_get(s->attrs, TL_MANIFEST)))
        return tl_json_in(
            "attrs", tl_json_expected(s->attrs, "an object without \"" TL_MANIFEST "\"", err), err);
    TL_TRY(tl_json_reject_duplicates(s->options, NULL, err));
    tl_table given = {0};
    const tl_code rc = arrange(s, &given, err);
    tl_table_clear(&given, NULL);
    if (rc) return rc;
    s->in_parts = tl_json_get(s->options, "staging") || tl_json_get(s->options, "part") ||
                  tl_json_get(s->options, "parts");
    if (tl_json_get(s->options, "max_shard_size"))
        TL_TRY(tl_checkpoint_check_shardable(layout, err));
    return layout->save(s, err);
}

static tl_code conclude(tl_saving *s, tl_code code, tl_error *err)
{
    if (s->output) code = tl_output_end(s->output, code, err);
    if (!code && s->run && !s->in_parts) {
        code = tl_run_prune(s->run, s->keep, s->step, s->started, err);
        if (code) code = tl_wrap(err, code, "It is saved, but the run could not be pruned");
    }
    code = tl_arena_check(&s->base.arena, code, err);
    if (!s->output || !s->output->target) return code;
    return tl_kv_wrap(s->output->target, s->output->file ? s->output->file : "", "saving", code,
                      err);
}

static tl_code run_save(void *arg, tl_future *future, tl_error *err)
{
    tl_saving *s = arg;
    const tl_code rc = conclude(s, save(s, err), err);
    if (s->copied) tl_promise_finish(s->copied, rc ? err : NULL);
    return rc;
}

/* It is still pending only if the save never ran. */
static void release_promise(void *copied)
{
    tl_promise_finish(copied, &(tl_error){.code = TL_CANCELLED, .message = "Cancelled"});
    tl_future_release(copied);
}

static const int64_t *copy_extents(tl_arena *arena, int rank, const int64_t *extents)
{
    int64_t *copy = extents ? tl_arena_array(arena, TL_MAX_RANK, sizeof *copy) : NULL;
    for (int d = 0; copy && d < rank && d < TL_MAX_RANK; d++) copy[d] = extents[d];
    return copy;
}

static tl_code locate(tl_saving *s, const char *options, const char *const *members, tl_error *err)
{
    tl_arena *arena = &s->base.arena;
    TL_TRY(tl_job_options(&s->base, options, members, &s->options, err));
    TL_TRY(tl_retention_parse(s->options, &s->keep, err));
    if (!s->keep.last && !s->keep.every && !tl_json_get(s->options, "step"))
        return tl_checkpoint_locate(arena, s->path, s->base.context, &s->output, err);
    TL_TRY(tl_json_require(s->options, TL_NAMES("step"), err));
    TL_TRY(tl_json_member_int(s->options, "step", 0, INT64_MAX, &s->step, err));
    TL_TRY(tl_run_locate(arena, s->path, s->base.context, &s->run, err));
    return tl_step_locate(arena, s->run, s->step, &s->output, err);
}

static tl_saving *create_saving(const char *path, const char *options, const char *const *members,
                                tl_context *context)
{
    tl_saving *s = tl_job_create(sizeof *s, context);
    if (!s) return NULL;
    s->path = tl_job_text(&s->base, path);
    options = tl_job_text(&s->base, options);
    /* At once, since the caller may go on to change its working directory. */
    tl_error err;
    if (!s->base.arena.failed && locate(s, options, members, &err)) s->unlocated = err;
    join_line(s);
    return s;
}

tl_future *tl_save_async(const tl_named_tensor *tensors, size_t count, const char *path,
                         const char *options, tl_context *context, tl_future **copied)
{
    tl_saving *s = create_saving(path, options,
                                 TL_NAMES("tree", "attrs", "compress", "max_shard_size", "staging",
                                          "part", "parts", "step", TL_RETENTION_OPTIONS),
                                 context);
    if (copied) *copied = s ? tl_promise_create() : tl_future_no_memory();
    if (!s) return tl_future_no_memory();
    tl_arena *arena = &s->base.arena;
    if (copied) {
        s->copied = tl_future_retain(*copied);
        arena->failed |= !tl_future_task(*copied);
        tl_arena_adopt(arena, s->copied, release_promise, NULL);
    }
    s->count = count;
    s->tensors = tl_arena_array(arena, count + 1, sizeof *tensors);
    for (size_t i = 0; s->tensors && i < count; i++) {
        const tl_named_tensor *t = &tensors[i];
        s->tensors[i] = (tl_named_tensor){.name = tl_job_text(&s->base, t->name),
                                          .buffer = t->buffer,
                                          .shape = copy_extents(arena, t->buffer.rank, t->shape),
                                          .origin = copy_extents(arena, t->buffer.rank, t->origin),
                                          .device = t->device};
        tl_device_keep(arena, t->device);
    }
    return tl_job_start(&s->base, run_save);
}

static tl_code run_finalize(void *arg, tl_future *future, tl_error *err)
{
    tl_saving *s = arg;
    const tl_checkpoint_layout *layout;
    tl_code rc = prepare(s, &layout, err);
    if (!rc)
        rc = layout->finalize ? layout->finalize(s, err)
                              : tl_invalid(err, "A %s cannot be saved in parts",
                                           layout->format->container->noun);
    return conclude(s, rc, err);
}

tl_future *tl_finalize_async(const char *path, const char *options, tl_context *context)
{
    tl_saving *s =
        create_saving(path, options, TL_NAMES("staging", "step", TL_RETENTION_OPTIONS), context);
    return tl_job_start((tl_job *)s, run_finalize);
}
