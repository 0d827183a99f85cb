/* Sees requests through: pacing, credentials, redirects, and retries with backoff. */
#include <limits.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

#include "net/transport.h"
#include "platform/lock.h"
#include "platform/os.h"
#include "runtime/wait.h"

enum { MAX_CORRECTIONS = 3, MAX_STALLS = 3, UNREACHABLE_RETRIES = 2, BRIEF_RETRIES = 4 };
static const double CONNECT_SECONDS = 8, STALL_SECONDS = 30, OUTAGE_SECONDS = 4,
                    LOCAL_CONNECT_SECONDS = 0.5, LOCAL_STALL_SECONDS = 1, LONGEST_PAUSE = 300;
/* Connecting then outlasts one lost packet. */
static const double PATIENT_CONNECT_SECONDS = 1.2, PATIENT_STALL_SECONDS = 5;
static const double CANCEL_SECONDS = 0.1; /* How soon a pause notices a cancellation. */
static const tl_retry_policy default_policy = {
    .max_retries = 16, .initial_delay = 0.1, .max_delay = 10};

tl_code tl_configure_retries(void *state, const tl_json *value, tl_error *err)
{
    tl_retry_policy *policy = state;
    *policy = default_policy;
    TL_TRY(
        tl_json_check_members(value, TL_NAMES("max_retries", "initial_delay", "max_delay"), err));
    TL_TRY(tl_json_member_int(value, "max_retries", 0, INT32_MAX, &policy->max_retries, err));
    TL_TRY(tl_json_member_duration(value, "initial_delay", &policy->initial_delay, err));
    return tl_json_member_duration(value, "max_delay", &policy->max_delay, err);
}

tl_code tl_configure_pace(void *state, const tl_json *value, tl_error *err)
{
    tl_pace *pace = state;
    const char *const *names = TL_NAMES("read_rate", "write_rate", "doubling_time");
    TL_TRY(tl_json_check_members(value, names, err));
    for (int i = 0; i < 2; i++) {
        const tl_json *rate = tl_json_get(value, names[i]);
        if (rate && !(tl_json_to_double(rate, &pace->rates[i]) && pace->rates[i] > 0))
            return tl_json_in(names[i], tl_json_expected(rate, "a positive number", err), err);
    }
    return tl_json_member_duration(value, "doubling_time", &pace->doubling_time, err);
}

/* Reserves a time to send the request within the rate limit, and returns it. */
static double book(tl_pace *pace, bool writing, double now)
{
    if (!pace || pace->rates[writing] == 0) return now;
    tl_lock(pace);
    if (pace->started == 0) pace->started = now;
    const double send_time = fmax(now, pace->next[writing]);
    const double growth =
        pace->doubling_time > 0 ? exp2((send_time - pace->started) / pace->doubling_time) : 1;
    pace->next[writing] = send_time + 1 / (pace->rates[writing] * growth);
    tl_unlock(pace);
    return send_time;
}

int64_t tl_request_body_size(const tl_request *request)
{
    int64_t size = 0;
    for (int i = 0; i < TL_MAX_SEGMENTS; i++) size += request->body[i].size;
    return size;
}

static void forget_reply(tl_request *request)
{
    free(request->reply.headers.data);
    if (request->reply.capacity) free(request->reply.data);
    request->reply = (tl_reply){0};
    request->location = NULL;
}

void tl_request_release(tl_request *request)
{
    forget_reply(request);
    tl_arena_free(&request->arena);
}

/* How far a request has come. It lies in the request's arena. */
typedef struct progress {
    tl_link link;
    tl_request *request;
    tl_transfer transfer;
    enum { UNBOOKED, BOOKED, IN_FLIGHT, FINISHED } state; /* A time is booked with the pace. */
    const char *home, *redirect;
    int attempts, retries, redirects, corrections, stalls;
    double not_before, unreachable_since;
    /* The longest reply so far that may have been cut. The status is 0 if there was none. */
    int doubted_status;
    int64_t doubted_size;
    bool asks_for_length;
} progress;

static double seconds_from(const char *variable, double otherwise)
{
    const char *text = getenv(variable);
    const double seconds = text ? tl_parse_double(text, NULL) : 0;
    return seconds > 0 ? fmin(seconds, 1e6) : otherwise;
}

/* libcurl only reads the list, so it can lie in the arena. */
static tl_code list_headers(tl_request *request, tl_headers *headers, struct curl_slist **list,
                            tl_error *err)
{
    if (!tl_headers_get(headers, "user-agent"))
        tl_headers_add(headers, "User-Agent", "tensorlith/" TL_VERSION);
    /* An empty value keeps libcurl from adding its own. */
    if (request->method) tl_headers_add(headers, "Expect", "");
    if (request->method && !tl_headers_get(headers, "content-type"))
        tl_headers_add(headers, "Content-Type", "");
    if (headers->count > TL_MAX_HEADERS) return tl_invalid(err, "There are too many headers");
    for (const struct tl_header *h = headers->items; h < headers->items + headers->count; h++) {
        if (strpbrk(h->value, "\r\n"))
            return tl_invalid(err, "The value for the header %s holds a line break", h->name);
        struct curl_slist *item = tl_arena_array(&request->arena, 1, sizeof *item);
        if (!item) return tl_no_memory(err);
        *item =
            (struct curl_slist){.data = (char *)TL_JOIN(&request->arena, h->name, ": ", h->value)};
        *list = item;
        list = &item->next;
    }
    return tl_arena_check(&request->arena, TL_OK, err);
}

static const char *url_of(tl_client *client, tl_request *request)
{
    if (client->ops.address) return client->ops.address(client, request);
    if (tl_origin_length(request->target)) return request->target;
    return TL_JOIN(&request->arena, client->base, request->target);
}

static tl_code prepare(tl_exchange *exchange, progress *p, tl_error *err)
{
    tl_client *client = exchange->client;
    tl_request *request = p->request;
    forget_reply(request);
    request->url = p->redirect ? p->redirect : url_of(client, request);
    if (!p->redirect) p->home = client->base ? client->base : request->url;
    p->redirects = p->redirect ? p->redirects : 0;
    const bool is_redirected = p->redirect || !tl_same_origin(request->url, p->home);
    p->redirect = NULL;
    TL_TRY(tl_arena_check(&request->arena, TL_OK, err));
    if (!tl_origin_length(request->url))
        return tl_invalid(err, "Only http:// and https:// URLs can be fetched");
    const bool quick = client->is_local && !client->reached;
    p->transfer = (tl_transfer){
        .exchange = exchange,
        .request = request,
        .connect_seconds = quick ? LOCAL_CONNECT_SECONDS
                                 : seconds_from("TENSORLITH_CONNECT_SECONDS", CONNECT_SECONDS),
        .stall_seconds =
            quick ? LOCAL_STALL_SECONDS
                  : seconds_from("TENSORLITH_STALL_SECONDS", STALL_SECONDS) * (1 + p->stalls),
        .is_redirected = is_redirected};
    if (quick && client->is_patient) {
        p->transfer.connect_seconds = PATIENT_CONNECT_SECONDS;
        p->transfer.stall_seconds = PATIENT_STALL_SECONDS;
    }
    p->attempts++;
    tl_headers headers = request->headers;
    if (p->asks_for_length) tl_headers_add(&headers, "Range", "bytes=0-");
    if (client->ops.authorize && tl_same_origin(request->url, p->home))
        TL_TRY(client->ops.authorize(client, request, &headers, err));
    if (request->withheld && tl_log_is_on(TL_LOG_INFO) &&
        !atomic_exchange(&client->has_logged_withholding, true))
        tl_log_info("%s", request->withheld);
    if (!request->method && !request->is_immutable && !tl_headers_get(&headers, "cache-control"))
        tl_headers_add(&headers, "Cache-Control", "no-cache");
    return list_headers(request, &headers, &p->transfer.headers, err);
}

static tl_code follow(tl_request *request, progress *p, tl_error *err)
{
    const char *to = request->location;
    const bool downgrade =
        strncasecmp(request->url, "https:", 6) == 0 && strncasecmp(to, "https:", 6) != 0;
    const size_t origin = tl_origin_length(to);
    const int from = (int)tl_origin_length(request->url);
    p->redirect = to;
    if (!origin || memchr(to, '@', origin) || downgrade)
        return tl_fail(err, TL_UNAVAILABLE, "%.*s redirects to a URL that is not safe to follow",
                       from, request->url);
    if (request->stays_on_origin && !tl_same_origin(to, p->home)) p->state = FINISHED;
    if (++p->redirects <= tl_limit_value(TL_LIMIT_REDIRECTS)) return TL_OK;
    return tl_limit_exceeded(TL_LIMIT_REDIRECTS, err, "The number of times that %.*s redirects",
                             from, request->url);
}

/* Nothing suggests that a host which never answered will do so soon. */
static bool is_worth_retrying(const tl_client *client, progress *p, double now)
{
    const tl_outcome outcome = p->transfer.outcome;
    if (outcome != TL_UNREACHABLE) p->unreachable_since = 0;
    if (client->is_local && !client->reached)
        return (outcome == TL_BROKEN || client->is_patient) && p->retries < UNREACHABLE_RETRIES;
    if (outcome == TL_STALLED) return ++p->stalls < MAX_STALLS;
    if (outcome == TL_NO_CONNECTION) return client->reached && ++p->stalls < MAX_STALLS;
    if (outcome != TL_UNREACHABLE) return outcome != TL_HOPELESS;
    if (p->unreachable_since == 0)
        p->unreachable_since = p->transfer.exchange->is_shared ? now : p->transfer.started;
    return now - p->unreachable_since < OUTAGE_SECONDS &&
           (client->reached || p->retries < UNREACHABLE_RETRIES);
}

static double requested_pause(const tl_reply *reply)
{
    const char *text = tl_reply_header(reply, "retry-after");
    if (!text)
        return fmin((double)tl_parse_rate_limit(tl_reply_header(reply, "ratelimit")),
                    LONGEST_PAUSE);
    const bool is_count = text[strspn(text, "0123456789.")] == 0;
    return fmin(is_count ? tl_parse_double(text, NULL) : tl_parse_http_date(text) - tl_os_time(),
                LONGEST_PAUSE);
}

/* Most machines have no metadata service, and its silence is no news. */
static void log_decision(const progress *p, const char *decision, double pause)
{
    const tl_client *client = p->transfer.exchange->client;
    if (tl_log_is_on(TL_LOG_INFO) && (!client->is_local || client->reached))
        tl_log_write_retry(&p->transfer, decision, p->attempts, pause);
}

static tl_code retry_later(tl_client *client, tl_request *request, progress *p, tl_error *err)
{
    const tl_retry_policy *policy = client->retries ? client->retries : &default_policy;
    const double now = tl_os_monotonic();
    if (is_worth_retrying(client, p, now) &&
        p->retries < tl_min(policy->max_retries, request->brief ? BRIEF_RETRIES : INT_MAX)) {
        const double longest = fmin(ldexp(policy->initial_delay, (int)tl_min(p->retries++, 60)),
                                    fmax(policy->max_delay, policy->initial_delay));
        const double share = 0.5 + (double)(tl_os_random() % 1024) / 2048;
        p->not_before = now + fmax(longest * share, requested_pause(&request->reply));
        log_decision(p, "Retrying", p->not_before - now);
        return TL_OK;
    }
    log_decision(p, "Giving up", 0);
    const tl_code code = p->transfer.outcome == TL_REPLIED
                             ? tl_request_fail(request, err)
                             : tl_fail(err, TL_UNAVAILABLE, "No reply from %.*s: %s",
                                       (int)tl_origin_length(request->url), request->url,
                                       tl_transfer_cause(&p->transfer));
    return p->retries ? tl_wrap(err, code, "Gave up after %d attempts", p->retries + 1) : code;
}

static bool may_be_cut(const tl_request *request, const progress *p)
{
    const tl_reply *reply = &request->reply;
    if (!p->transfer.is_unframed) return false;
    if (reply->status == p->doubted_status && reply->size == p->doubted_size) return false;
    if (request->wants_part && tl_succeeded(request)) return true;
    /* Nothing is read from an error page, or from the acknowledgement of a change. */
    const char *type = tl_reply_header(reply, "content-type");
    if (type && tl_starts_with(type, "text/html") && !tl_succeeded(request)) return false;
    if (!type && request->method && tl_reply_header(reply, "etag")) return false;
    return !tl_reply_is_document(reply);
}

/* A body of no stated length counts once it has come twice with the same size, and never longer. A
 * server that takes ranges states the length the second time. */
static tl_code ask_again(tl_client *client, tl_request *request, progress *p, tl_error *err)
{
    const tl_reply *reply = &request->reply;
    const bool is_first = !p->doubted_status;
    p->doubted_size = tl_max(reply->size, reply->status == p->doubted_status ? p->doubted_size : 0);
    p->doubted_status = reply->status;
    p->asks_for_length = request->wants_part && reply->status == 200 && reply->size &&
                         !tl_reply_encoding(reply) && !tl_headers_get(&request->headers, "range");
    request->repeated |= tl_succeeded(request);
    if (is_first) log_decision(p, "Asking again for a reply that states no length", 0);
    if (is_first) return TL_OK;
    tl_transfer_fail(&p->transfer, TL_BROKEN, "The reply states no length, and its size varies");
    return retry_later(client, request, p, err);
}

static tl_code assess(tl_client *client, tl_request *request, progress *p, tl_error *err)
{
    if (tl_log_is_on(TL_LOG_DEBUG)) tl_log_write_attempt(&p->transfer);
    if (p->transfer.outcome == TL_TOO_LONG)
        return tl_limit_exceeded(TL_LIMIT_CHUNK_BYTES, err, "The reply from %.*s",
                                 (int)tl_origin_length(request->url), request->url);
    if (p->transfer.outcome != TL_REPLIED) return retry_later(client, request, p, err);
    const int status = request->reply.status;
    if (!client->reached) client->reached = true;
    tl_verdict verdict = client->ops.judge ? client->ops.judge(client, request) : TL_BY_STATUS;
    if (request->method && tl_reply_is_checksum_mismatch(&request->reply)) verdict = TL_TRY_NOW;
    if (verdict == TL_TRY_NOW && p->corrections++ < MAX_CORRECTIONS) {
        log_decision(p, "Correcting the request", 0);
        return TL_OK;
    }
    if (verdict == TL_TRY_NOW && status < 400) return tl_request_fail(request, err);
    request->repeated |= verdict == TL_TRY_LATER && status == 200;
    if (verdict == TL_TRY_LATER || status == 408 || status == 429 || status == 500 ||
        (status >= 502 && status <= 504) || (status >= 520 && status <= 524))
        return retry_later(client, request, p, err);
    if (request->location && !request->method && !request->stays_put && status != 304)
        return follow(request, p, err);
    if (may_be_cut(request, p)) return ask_again(client, request, p, err);
    p->state = FINISHED;
    return TL_OK;
}

/* Takes in the outcome of an attempt that has ended. */
static tl_code land(tl_exchange *exchange, progress *p, tl_error *err)
{
    const tl_transfer *t = &p->transfer;
    const bool answered = t->outcome == TL_REPLIED && p->request->reply.status < 500;
    p->request->repeated |= t->times_sent > answered;
    p->state = UNBOOKED;
    TL_TRY(tl_work_check(err));
    return assess(exchange->client, p->request, p, err);
}

/* Begins the next attempt if its time has come. Otherwise `*pause` becomes no longer than the wait.
 */
static tl_code launch(tl_exchange *exchange, progress *p, double *pause, tl_error *err)
{
    const double now = tl_os_monotonic();
    if (p->state == UNBOOKED)
        p->not_before = book(exchange->client->pace, p->request->method, fmax(now, p->not_before));
    p->state = BOOKED;
    TL_TRY(tl_work_check(err));
    if (now < p->not_before) {
        *pause = fmin(*pause, fmin(p->not_before - now, CANCEL_SECONDS));
        return TL_OK;
    }
    TL_TRY(prepare(exchange, p, err));
    TL_TRY(tl_transport_start(&p->transfer, err));
    p->state = IN_FLIGHT;
    exchange->started++;
    return TL_OK;
}

tl_code tl_request_add_checksum(tl_request *request, tl_error *err)
{
    if (!request->checksum.name) return TL_OK;
    const char *text;
    TL_TRY(tl_checksum_of(&request->arena, request->checksum.kind, request->body, TL_MAX_SEGMENTS,
                          &text, err));
    if (request->checksum.prefix) text = TL_JOIN(&request->arena, request->checksum.prefix, text);
    tl_headers_add(&request->headers, request->checksum.name, text);
    request->checksum.name = NULL;
    return TL_OK;
}

tl_code tl_exchange_add(tl_exchange *exchange, tl_request *request, tl_error *err)
{
    if (!tl_work_may_wait()) return TL_WOULD_BLOCK;
    TL_TRY(tl_libraries_load(err));
    TL_TRY(tl_request_add_checksum(request, err));
    progress *p = tl_arena_zeroed(&request->arena, sizeof *p);
    if (!p) return tl_no_memory(err);
    p->request = request;
    if (!exchange->started && !exchange->is_shared) exchange->work = tl_work_current();
    tl_list_append(&exchange->unfinished, &p->link);
    return launch(exchange, p, &(double){INFINITY}, err);
}

tl_code tl_exchange_next(tl_exchange *exchange, bool waits, tl_request **out, tl_error *err)
{
    for (*out = NULL; exchange->unfinished.first;) {
        const uint32_t ended = exchange->ended;
        double pause = exchange->is_shared ? CANCEL_SECONDS : INFINITY;
        if (exchange->is_shared) TL_TRY(tl_work_check(err));
        for (tl_link *link = exchange->unfinished.first; link; link = link->next) {
            progress *p = TL_CONTAINER_OF(link, progress, link);
            if (p->state == IN_FLIGHT && p->transfer.has_ended) TL_TRY(land(exchange, p, err));
            if (p->state < IN_FLIGHT) TL_TRY(launch(exchange, p, &pause, err));
            if (p->state != FINISHED) continue;
            tl_list_remove(&exchange->unfinished, link);
            *out = p->request;
            return TL_OK;
        }
        if (!waits) break;
        if (ended == exchange->started)
            TL_TRY(tl_work_sleep(pause, err));
        else
            tl_wait(&exchange->ended, ended, isinf(pause) ? -1 : pause);
    }
    return TL_OK;
}

void tl_exchange_end(tl_exchange *exchange)
{
    exchange->is_abandoned = true;
    for (uint32_t ended; (ended = exchange->ended) != exchange->started;)
        tl_wait(&exchange->ended, ended, -1);
}

tl_code tl_http_send(tl_client *client, tl_request *requests, int count, tl_error *err)
{
    tl_exchange exchange = {.client = client};
    tl_code rc = TL_OK;
    for (int i = 0; i < count && !rc; i++) rc = tl_exchange_add(&exchange, &requests[i], err);
    for (tl_request *finished; exchange.unfinished.first && !rc;)
        rc = tl_exchange_next(&exchange, true, &finished, err);
    tl_exchange_end(&exchange);
    return rc;
}
