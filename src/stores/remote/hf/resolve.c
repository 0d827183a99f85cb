/* Finds where the bytes of a file on the Hub are: in the user's cache, behind a link, or on the
 * Hub.
 *
 * The Hub limits requests, and the CDN to which it links does not. It signs a link for the Range of
 * the request that gets it, so each file is resolved without one, and once until the link expires.
 */
#include <strings.h>

#include "platform/lock.h"
#include "runtime/pool.h"
#include "stores/remote/hf/hf.h"

enum { KEPT_FILES = 8192, MAX_LINKS_PER_REQUEST = 4 };

typedef struct hub_file {
    tl_refs refs;
    tl_latch resolving; /* Held while the Hub is asked, so that others wait for its answer. */
    /* Under the lock. */
    char *link;     /* NULL if there is none yet. */
    bool is_direct; /* The Hub sends the bytes itself. */
    tl_hf_blob blob;
} hub_file;

static void release_file(void *value)
{
    hub_file *file = value;
    if (!tl_unref(&file->refs)) return;
    free(file->link);
    free(file);
}

void tl_hf_init_files(tl_hf *self)
{
    self->files = (tl_lru){.limit = KEPT_FILES, .release = release_file};
}

/* NULL if memory runs out. */
static hub_file *file_of(tl_hf *self, const char *key)
{
    hub_file *file = tl_lru_get(&self->files, key, strlen(key));
    if (file || !(file = calloc(1, sizeof *file))) return file;
    file->refs = 1;
    if (tl_lru_swap(&self->files, key, strlen(key), NULL, file, 1)) return file;
    hub_file *first = tl_lru_get(&self->files, key, strlen(key));
    if (first) release_file(file);
    return first ? first : file;
}

static tl_hf_blob known_blob(tl_hf *self, const char *key)
{
    hub_file *file = tl_lru_get(&self->files, key, strlen(key));
    if (!file) return (tl_hf_blob){0};
    tl_lock(file);
    const tl_hf_blob blob = file->blob;
    tl_unlock(file);
    release_file(file);
    return blob;
}

static tl_hf_blob blob_in(tl_request *request)
{
    const char *etag = tl_reply_header(&request->reply, "x-linked-etag"),
               *size = tl_reply_header(&request->reply, "x-linked-size");
    tl_hf_blob blob = {0};
    if (!etag || !size) return blob;
    etag += strspn(etag, "W/\"");
    const char *hash = tl_arena_text(&request->arena, etag, strcspn(etag, "\""));
    if (tl_hf_is_hash(hash, TL_BLOB_DIGITS)) memcpy(blob.hash, hash, TL_BLOB_DIGITS);
    blob.size = strtoll(size, NULL, 10);
    return blob;
}

/* One search for where a file's GETs go. */
typedef struct fetch {
    tl_hf *store;
    hub_file *file;
    const char *on_hub;
    const char *link; /* NULL is the Hub. */
} fetch;

static void remove_range(tl_headers *headers)
{
    int kept = 0;
    for (int i = 0; i < headers->count; i++)
        if (strcasecmp(headers->items[i].name, "range") != 0)
            headers->items[kept++] = headers->items[i];
    headers->count = kept;
}

/* Sends the request to the Hub without its Range. That answers it, unless the file is large. */
static tl_code ask_hub(fetch *f, tl_request *request, tl_error *err)
{
    const tl_headers headers = request->headers;
    const int64_t most_whole = request->most_whole;
    tl_reply *reply = &request->reply;
    const bool is_ranged = tl_headers_get(&headers, "range");
    if (is_ranged) request->most_whole = tl_min(request->part_size + TL_SMALL_BODY, TL_LARGE_BODY);
    remove_range(&request->headers);
    request->target = f->on_hub;
    request->stays_on_origin = true;
    TL_TRY(tl_http_send(&f->store->remote.client, request, 1, err));
    const bool is_direct = reply->status == 200;
    f->link = request->location;
    char *link = f->link ? strdup(f->link) : NULL;
    const tl_hf_blob blob = blob_in(request);
    /* Without a commit, the branch may lead to another file next time. */
    const bool keeps_link = f->store->pinned;
    tl_lock(f->file);
    char *old = f->file->link;
    f->file->link = keeps_link ? link : NULL;
    f->file->is_direct = is_direct;
    f->file->blob = blob;
    tl_unlock(f->file);
    free(old);
    if (!keeps_link) free(link);
    request->stays_on_origin = false;
    if (f->link || (is_direct && is_ranged && reply->size < reply->total)) {
        request->headers = headers;
        request->most_whole = most_whole;
        reply->status = 0;
    }
    return TL_OK;
}

/* Replaces the route's target, which has been refused if it is set. Another caller may have a new
 * one. */
static tl_code resolve(tl_hf *self, tl_route *route, tl_request *request, tl_error *err)
{
    hub_file *file = file_of(self, route->key);
    if (!file) return tl_no_memory(err);
    fetch f = {.store = self, .file = file};
    f.on_hub = tl_arena_copy(&request->arena, route->located);
    tl_code rc = tl_latch_take(&file->resolving, err);
    if (!rc) {
        tl_lock(file);
        const bool is_known =
            file->is_direct || (file->link && !tl_streq(file->link, route->target));
        f.link = file->link ? tl_arena_copy(&request->arena, file->link) : NULL;
        tl_unlock(file);
        rc = tl_arena_check(&request->arena, is_known ? TL_OK : ask_hub(&f, request, err), err);
        tl_latch_give(&file->resolving);
    }
    release_file(file);
    route->target = f.link ? tl_arena_copy(&route->arena, f.link) : route->located;
    return rc == TL_UNAVAILABLE && self->cache.folder && !self->pinned
               ? tl_wrap(err, rc,
                         "The Hub must say which commit is current; with HF_HUB_OFFLINE=1 the one "
                         "in the Hugging Face cache is read")
               : tl_arena_check(&route->arena, rc, err);
}

/* The Hub has said that the file exists, so even a 404 from elsewhere means an expired link. */
static bool is_link_refused(const tl_hf *self, const tl_request *request)
{
    return request->reply.status >= 400 && request->reply.status <= 410 &&
           !tl_same_origin(request->url, self->remote.client.base);
}

/* Answers a request that opens the key if the cache has the file. Its bytes are read later. */
static bool open_cached(tl_hf *self, const char *key, tl_request *request)
{
    if (!self->cache.folder) return false;
    const tl_hf_blob blob = known_blob(self, key);
    const int64_t size = tl_hf_cache_size(self, key, &blob);
    if (size < 0) return false;
    tl_request_release(request);
    *request = (tl_request){.reply = {.status = 206, .total = size}};
    return true;
}

/* Finds the first target, unless the cache or the Hub answers the request. */
static tl_code begin_route(tl_hf *self, tl_route *route, tl_request *request, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    if (route->is_opening && open_cached(self, route->key, request)) return TL_OK;
    bool is_absent = false;
    if (route->is_opening) TL_TRY(tl_hf_cache_rules_out(self, route->key, &is_absent, err));
    if (is_absent) {
        request->reply.status = 404;
        return TL_OK;
    }
    /* That code is also a bucket's for a key that it may or may not have. */
    if (self->cache.is_offline)
        return tl_fail(err, TL_PERMISSION_DENIED,
                       "Offline mode (HF_HUB_OFFLINE) is on, and the file cannot be read from "
                       "\"%s\"; download it, or go online",
                       self->cache.folder);
    route->located = tl_arena_copy(&route->arena, request->target);
    TL_TRY(tl_arena_check(&route->arena, TL_OK, err));
    TL_TRY(resolve(self, route, request, err));
    /* The Hub may just have named the commit, or the file's content. */
    if (route->is_opening && !request->reply.status) open_cached(self, route->key, request);
    return TL_OK;
}

tl_code tl_hf_route(tl_remote *remote, tl_route *route, tl_request *request, int sends,
                    tl_error *err)
{
    tl_hf *self = (tl_hf *)remote;
    if (sends && !is_link_refused(self, request)) return TL_OK;
    if (sends == MAX_LINKS_PER_REQUEST) {
        tl_request_fail(request, err);
        return tl_wrap(err, TL_UNAVAILABLE, "The Hub gave %d links, and each was refused", sends);
    }
    request->reply.status = 0;
    if (!route->target)
        TL_TRY(begin_route(self, route, request, err));
    else if (sends && tl_streq(request->target, route->target))
        TL_TRY(resolve(self, route, request, err));
    if (!request->reply.status) request->target = tl_arena_copy(&request->arena, route->target);
    return tl_arena_check(&request->arena, TL_OK, err);
}

bool tl_hf_read_local(const tl_remote_object *object, const tl_range *ranges, int count)
{
    tl_hf *self = (tl_hf *)object->remote;
    if (!self->cache.folder || !tl_hf_is_pinned(self) || !tl_work_may_wait()) return false;
    const tl_generation commit = tl_generation_of_text(self->commit);
    const tl_hf_blob blob = known_blob(self, object->key);
    return tl_generation_equal(&commit, &object->base.generation) &&
           tl_hf_cache_read(self, object->key, &blob, object->base.size, ranges, count);
}
