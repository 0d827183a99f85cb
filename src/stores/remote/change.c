/* Makes one change to a remote store, and finds out whether a refused one has landed. */
#include "stores/remote/upload.h"
#include "util/log.h"

enum { MAX_UPLOADS = 8, MAX_FALSE_REFUSALS = 8 };
static const double REFUSAL_PAUSE = 0.01; /* For a cache to catch up. It grows with each. */

void tl_change_add_condition(tl_remote_change *change, tl_request *request)
{
    if (!change->if_equal) return;
    const char *etag = tl_generation_text(&request->arena, change->if_equal);
    tl_headers_add(&request->headers, etag ? "If-Match" : "If-None-Match", etag ? etag : "*");
}

static bool is_missing(const tl_remote *remote, const tl_reply *reply)
{
    return reply->status == 404 && remote->service->is_about_key(reply);
}

tl_code tl_change_send(tl_remote *remote, tl_remote_change *change, tl_request *request,
                       tl_error *err)
{
    request->arena.failed |= change->arena.failed;
    const tl_code rc = tl_http_send(&remote->client, request, 1, err);
    change->was_sent = true;
    change->repeated |= request->repeated;
    if (!rc && change->if_equal &&
        (request->reply.status == 412 || is_missing(remote, &request->reply)))
        change->outcome = TL_CONDITION_FAILED;
    const int status = request->reply.status;
    change->is_unimplemented =
        !rc && change->if_equal &&
        (status == 501 ||
         (status == 400 && tl_streq(tl_reply_complaint(&request->reply).code, "NotImplemented")));
    return rc;
}

tl_code tl_change_erase(tl_remote *remote, tl_remote_change *change, tl_request *request,
                        tl_error *err)
{
    request->method = "DELETE";
    tl_code rc = tl_change_send(remote, change, request, err);
    const tl_service *service = remote->service;
    /* The name of a folder is a key with no value. */
    const bool has_no_value =
        !rc &&
        (is_missing(remote, &request->reply) ||
         (service->is_refused_for_folder && service->is_refused_for_folder(&request->reply)));
    if (has_no_value && change->if_equal) change->outcome = TL_CONDITION_FAILED;
    if (!rc && !has_no_value && !change->outcome && !tl_succeeded(request))
        rc = tl_request_fail(request, err);
    change->result = tl_no_value;
    tl_request_release(request);
    return rc;
}

tl_code tl_change_accept(tl_remote_change *change, const tl_request *request, const char *version,
                         tl_error *err)
{
    if (change->outcome) return TL_OK;
    if (!tl_succeeded(request)) return tl_request_fail(request, err);
    change->result = tl_generation_of_text(version ? version : "");
    if (change->result.length) return TL_OK;
    return tl_fail(err, TL_UNAVAILABLE,
                   "The server accepted the value, but named no version of it");
}

bool tl_remote_copies_from(const tl_kv *kv, const tl_kv *source)
{
    const tl_remote *to = (const tl_remote *)kv;
    return source->ops == kv->ops && !to->lacks_copies &&
           tl_streq(((const tl_remote *)source)->server, to->server);
}

tl_code tl_change_send_copy(tl_remote *remote, tl_remote_change *change, tl_request *request,
                            tl_error *err)
{
    request->brief = true;
    const tl_code rc = tl_change_send(remote, change, request, err);
    const int status = request->reply.status;
    if (rc ? rc != TL_UNAVAILABLE || (status < 500 && status != 200) : tl_succeeded(request))
        return rc;
    change->outcome = TL_NOT_COPIED;
    /* Those are about the source, which has changed, or about the moment. */
    if (status != 404 && status != 412 && status != 503 &&
        !atomic_exchange(&remote->lacks_copies, true))
        tl_log_info("The server of %s does not copy objects (HTTP %d), so they are downloaded",
                    remote->kv.shown, status);
    return TL_OK;
}

void tl_remote_discard(tl_remote *remote, const char *target)
{
    tl_work uncancelled = {0}, *previous = tl_work_enter(&uncancelled);
    tl_request request = {.method = "DELETE", .target = target, .brief = true};
    tl_http_send(&remote->client, &request, 1, NULL);
    tl_request_release(&request);
    tl_work_enter(previous);
}

/* A change, with what its writer needs to learn the outcome. */
typedef struct update {
    tl_remote_change change;
    bool erase;
    tl_lineage replaced; /* Of the object that the condition names. */
    uint64_t unchanged;  /* The id of the write that was current at the latest false refusal. */
    bool is_refused_falsely;
} update;

/* Learns the lineage that a conditional change replaces. If that takes a request, the request
 * checks the condition too. A deletion always asks: it leaves no id, so it can take a key that has
 * gone for its own doing only if the key was there when it began. */
static tl_code find_replaced(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    const tl_generation *expected = change->if_equal;
    if (!u->erase && (tl_generation_equal(expected, &tl_no_value) ||
                      tl_lineage_lookup(remote->identity, change->key, expected, &u->replaced)))
        return TL_OK;
    tl_remote_state now;
    TL_TRY(tl_remote_get_state(remote, change->key, &now, err));
    change->was_checked = tl_generation_equal(&now.generation, expected);
    if (!change->was_checked) change->outcome = TL_CONDITION_FAILED;
    tl_lineage_cache(remote->identity, change->key, &now.generation, &now.lineage, false);
    if (!tl_lineage_lookup(remote->identity, change->key, expected, &u->replaced))
        u->replaced = now.lineage;
    return TL_OK;
}

tl_code tl_change_foresee_lineage(tl_remote *remote, tl_remote_change change, tl_lineage *out,
                                  tl_error *err)
{
    update u = {.change = change};
    if (change.if_equal) TL_TRY(find_replaced(remote, &u, err));
    *out = tl_lineage_extend(change.if_equal ? &u.replaced : NULL, change.id);
    return TL_OK;
}

/* The server refused a change, which may be because it had just applied that same change. */
static tl_code resolve_refusal(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    tl_remote_state now;
    const tl_code rc = tl_remote_get_state(remote, change->key, &now, err);
    /* A writer that may not read has only the server's word. */
    if (rc == TL_PERMISSION_DENIED && !change->repeated) return TL_OK;
    change->repeated |= rc != TL_OK;
    if (rc) return rc;
    if (u->erase ? !now.lineage.count : tl_lineage_contains(&now.lineage, change->id)) {
        /* The generation of a value that has been replaced is past knowing, and matches nothing. */
        const bool is_current = u->erase || now.lineage.ids[0] == change->id;
        change->outcome = TL_CHANGED;
        change->result =
            is_current ? now.generation : tl_generation_of((uint64_t[]){change->id, 0}, 2);
        return TL_OK;
    }
    if (!change->if_equal) return TL_OK;
    if (tl_generation_equal(&now.generation, change->if_equal)) {
        /* Rivals can bring a generation back, by deleting the key or by storing the same bytes. */
        u->is_refused_falsely = change->outcome == TL_CONDITION_FAILED && now.lineage.count &&
                                (!change->false_refusals || now.lineage.ids[0] == u->unchanged);
        u->unchanged = now.lineage.ids[0];
        return TL_OK;
    }
    change->outcome = TL_CONDITION_FAILED;
    /* Other programs and unconditional writes hand on no ids. Losing to them is far more common
     * than a duplicate, so it is doubted only when a reply is known to be lost. */
    if (!change->repeated || change->may_be_gone || tl_lineage_descends(&now.lineage, &u->replaced))
        return TL_OK;
    return tl_fail(err, TL_ABORTED,
                   "a reply was lost, and another writer has changed the key since");
}

static tl_code send_until_settled(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    for (int attempt = 0; attempt < MAX_UPLOADS; attempt++) {
        change->outcome = TL_CHANGED;
        TL_TRY((u->erase ? remote->service->erase : remote->service->put)(remote, change, err));
        if (change->outcome == TL_NOT_COPIED) return TL_OK;
        if (change->outcome && change->was_sent) TL_TRY(resolve_refusal(remote, u, err));
        if (change->outcome != TL_START_OVER) return TL_OK;
        if (change->upload) return tl_fail(err, TL_ABORTED, "The server dropped the upload");
        tl_log_info("The server dropped the upload of \"%s%s\"", remote->kv.shown, change->key);
    }
    return tl_fail(err, TL_UNAVAILABLE, "The server dropped the upload %d times", MAX_UPLOADS);
}

/* A refusal while the key stays as the writer expects is no lost race. */
static tl_code send_until_judged(tl_remote *remote, update *u, tl_error *err)
{
    const char *advice = remote->service->without_conditions;
    for (int *refusals = &u->change.false_refusals; *refusals < MAX_FALSE_REFUSALS; ++*refusals) {
        if (*refusals > 2) TL_TRY(tl_work_sleep(REFUSAL_PAUSE * *refusals, err));
        u->is_refused_falsely = false;
        TL_TRY(send_until_settled(remote, u, err));
        if (!u->is_refused_falsely) return TL_OK;
    }
    return tl_fail(err, TL_FAILED_PRECONDITION,
                   "The server refused a condition that holds %d times. It cannot do conditional "
                   "writes, or a cache in front of it gives old values%s%s",
                   MAX_FALSE_REFUSALS, advice ? ". " : "", advice ? advice : "");
}

static tl_code apply(tl_remote *remote, update *u, tl_error *err)
{
    tl_remote_change *change = &u->change;
    const bool must_be_absent =
        change->if_equal && tl_generation_equal(change->if_equal, &tl_no_value);
    /* A generation from another kind of store cannot be the current one. */
    if (change->if_equal && !must_be_absent &&
        !tl_generation_text(&change->arena, change->if_equal))
        return TL_OK;
    const tl_remote_object *source = change->source;
    if (source && (source->base.size > remote->service->largest_copy ||
                   (tl_streq(source->key, change->key) &&
                    tl_streq(source->remote->identity, remote->identity))))
        change->outcome = TL_NOT_COPIED;
    if (change->if_equal && (must_be_absent || !change->may_be_gone))
        TL_TRY(find_replaced(remote, u, err));
    if (change->outcome) return TL_OK;
    if (u->erase && must_be_absent) {
        change->result = tl_no_value;
        return TL_OK;
    }
    const tl_lineage lineage =
        change->upload ? tl_lineage_parse(change->upload->lineage, &tl_no_value)
                       : tl_lineage_extend(change->if_equal ? &u->replaced : NULL, change->id);
    change->id = lineage.ids[0];
    change->lineage = tl_lineage_text(&change->arena, &lineage);
    TL_TRY(send_until_judged(remote, u, err));
    if (change->outcome || u->erase) return TL_OK;
    tl_lineage_cache(remote->identity, change->key, &change->result, &lineage, true);
    tl_count(remote->kv.ops->metrics, TL_BYTES_WRITTEN, change->value.size);
    return TL_OK;
}

tl_code tl_change_commit(tl_remote *remote, tl_remote_change change, bool erase,
                         tl_generation *result, tl_error *err)
{
    update u = {.change = change, .erase = erase};
    tl_code rc = apply(remote, &u, err);
    tl_disk_cache_forget(&remote->kv, change.key);
    if (rc && u.change.repeated) rc = tl_wrap(err, rc, "The outcome is unknown");
    if (!rc && u.change.outcome == TL_CONDITION_FAILED)
        tl_log_debug("Lost a race for \"%s%s\": it is not as the writer expected", remote->kv.shown,
                     change.key);
    *result = rc || u.change.outcome ? (tl_generation){0} : u.change.result;
    tl_arena_free(&u.change.arena);
    return rc;
}
