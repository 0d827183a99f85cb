/* HTTP requests as blocking calls, with retries and redirects. */
#ifndef TL_NET_HTTP_H
#define TL_NET_HTTP_H

#include "compress/compress.h"
#include "runtime/context.h"
#include "util/combiner.h"

/* ---- Requests and replies ---- */

enum { TL_MAX_HEADERS = 40, TL_MAX_SEGMENTS = 3 };

typedef struct tl_headers {
    int count; /* Beyond TL_MAX_HEADERS, the request is refused. */
    struct tl_header {
        const char *name, *value;
    } items[TL_MAX_HEADERS];
} tl_headers;

/* Both are borrowed. A NULL value adds nothing. */
void tl_headers_add(tl_headers *headers, const char *name, const char *value);
const char *tl_headers_get(const tl_headers *headers, const char *name);

/* Bytes of a request's body: at `data + offset`, or if `data` is NULL at `offset` in a file. */
typedef struct tl_segment {
    const char *data;
    int64_t size, offset;
    int fd;
} tl_segment;

static inline tl_segment tl_text_segment(const char *text)
{
    return (tl_segment){.data = text, .size = (int64_t)strlen(text)};
}

typedef enum tl_checksum { TL_MD5, TL_CRC32, TL_CRC32C } tl_checksum;

/* The checksum of the segments' bytes, in base64. */
tl_code tl_checksum_of(tl_arena *arena, tl_checksum kind, const tl_segment *segments, int count,
                       const char **out, tl_error *err);

typedef struct tl_checksum_header {
    const char *name;
    tl_checksum kind;
    const char *prefix; /* Optional. Goes before the value. */
} tl_checksum_header;

#define TL_CONTENT_MD5 ((tl_checksum_header){.name = "Content-MD5", .kind = TL_MD5})

typedef struct tl_reply {
    int status;         /* 0 if none came. */
    tl_builder headers; /* Names and values in turn, each terminated. */
    char *data;
    int64_t size, capacity; /* The capacity is 0 unless the reply owns `data`. */
    /* Where the body lies in the resource, and the size of that. `total` is -1 if the server does
     * not say. `offset` is -1 for a 206 without a valid Content-Range, such as one in parts. */
    int64_t offset, total;
} tl_reply;

/* A whole resource above this size is not kept if a part of it will do. */
#define TL_LARGE_BODY (16 * TL_MIB)

/* Zero it, fill in the first group, and end with tl_request_release. */
typedef struct tl_request {
    const char *method; /* NULL is GET. */
    const char *target; /* An escaped path and query that follow the client's base, or a URL. */
    tl_headers headers;
    tl_segment body[TL_MAX_SEGMENTS];
    tl_checksum_header checksum; /* Optional. */
    /* With `wants_part`, the part of a resource that is wanted. A negative offset counts from the
     * end. Without it, a body is a service's message, and limited in size. */
    int64_t part_offset, part_size;
    /* Optional. The body of a 200 that states a greater length is not waited for, unless it is
     * encoded. The reply then has its `total`, and no bytes. */
    int64_t most_whole;
    char *into;     /* Optional. Where to put the body if it is that part, or the start of it. */
    bool stays_put; /* A redirect is a reply like any other. */
    bool stays_on_origin; /* Likewise for a safe one to another origin. */
    bool wants_part;
    bool brief;           /* It is not worth waiting through many retries. */
    bool is_immutable;    /* A cache on the way need not revalidate the resource. */
    bool is_confidential; /* The log leaves out its path. */

    bool repeated;        /* An attempt whose reply was lost may have taken effect. */
    unsigned credentials; /* The serial number of those that it carried. 0 for none. */
    const char *withheld; /* Says which credentials it did not carry, for a refusal's error. */
    tl_reply reply;
    const char *url;      /* Of the latest attempt. */
    const char *location; /* Where the reply points to, as a whole URL. */
    tl_arena arena;
} tl_request;

int64_t tl_request_body_size(const tl_request *request);

/* Turns `checksum` into a header. Sending does it, if it has not been done. */
tl_code tl_request_add_checksum(tl_request *request, tl_error *err);

void tl_request_release(tl_request *request);

/* A header's value, or NULL. Names compare without regard to case. */
const char *tl_reply_header(const tl_reply *reply, const char *name);

/* The Content-Encoding, or NULL if the body is plain. */
const char *tl_reply_encoding(const tl_reply *reply);

/* Whether the body is a whole XML document, or a whole JSON object or array. */
bool tl_reply_is_document(const tl_reply *reply);

/* Undoes the Content-Encoding of a complete body. */
tl_code tl_reply_decode(tl_reply *reply, tl_error *err);

/* The seconds until the used-up quotas of a RateLimit header are renewed, as for
 * `"api";r=0;t=55`. 0 if it names none, or is NULL. */
int64_t tl_parse_rate_limit(const char *text);

/* Reads "bytes 5-9/100". `total` is -1 for a star. */
bool tl_parse_content_range(const char *text, int64_t *offset, int64_t *size, int64_t *total);

/* Takes the next part off the front of a multipart/byteranges body. False if no whole one is left.
 */
bool tl_next_byte_range(tl_bytes *rest, int64_t *offset, tl_bytes *part, int64_t *total);

static inline bool tl_succeeded(const tl_request *request)
{
    return request->reply.status / 100 == 2;
}

/* What a service says about a failure, in XML, JSON or headers. Either may be "". */
typedef struct tl_complaint {
    char code[64], message[320];
} tl_complaint;
tl_complaint tl_reply_complaint(const tl_reply *reply);

/* Whether the server says that an upload differs from its checksum. */
bool tl_reply_is_checksum_mismatch(const tl_reply *reply);

/* The error for a reply that the caller did not expect. It leaves out the URL's query. */
tl_code tl_request_fail(const tl_request *request, tl_error *err);

/* The error for a successful reply whose body is not what was asked for. */
tl_code tl_request_unreadable(const tl_request *request, tl_error *err);

/* The body of a successful reply as a document in the request's arena, or else an error. */
tl_code tl_request_json(tl_request *request, const tl_json **out, tl_error *err);
tl_code tl_request_xml(tl_request *request, const char *root, const tl_json **out, tl_error *err);

/* Parses XML into an object with one member, the root. An element with children becomes an object,
 * in which names may repeat, and any other its text. An element that has Encoded="true" gets
 * "Encoded" before its name. Other attributes are dropped. */
tl_code tl_xml_parse(tl_arena *arena, tl_bytes text, const tl_json **out, tl_error *err);

/* "<name>text</name>", or "" if the text is NULL. */
const char *tl_xml_element(tl_arena *arena, const char *name, const char *text);

/* ---- Clients ---- */

typedef struct tl_retry_policy {
    int64_t max_retries;
    double initial_delay, max_delay;
} tl_retry_policy;

/* Requests per second, for reads and for writes. 0 is no limit. */
typedef struct tl_pace {
    double rates[2], doubling_time;
    double started, next[2]; /* Under the lock. */
} tl_pace;

/* How many requests the clients that share it may have in flight together. */
typedef struct tl_request_limit {
    tl_semaphore setting; /* Only its `limit` is used. 0 is to share the process's. */
    /* The transport's. */
    unsigned epoch;
    _Atomic int64_t in_flight;
    atomic_int backlogged; /* Clients that have a queue. */
    atomic_int waiting;    /* The length of `candidates`. */
    tl_list candidates;    /* At most one transfer of each client, in the order of their turns. */
    _Atomic double swept_at;
} tl_request_limit;

/* The states of these are a tl_request_limit, a tl_retry_policy and a tl_pace. */
tl_code tl_configure_retries(void *policy, const tl_json *value, tl_error *err);
tl_code tl_configure_pace(void *pace, const tl_json *value, tl_error *err);
#define TL_DEFAULT_RETRIES "{\"max_retries\":16,\"initial_delay\":\"100ms\",\"max_delay\":\"10s\"}"
#define TL_CONCURRENCY_RESOURCE(name)                                                              \
    {name, "{\"limit\":\"shared\"}", sizeof(tl_request_limit), tl_configure_requests}
#define TL_RETRIES_RESOURCE(name)                                                                  \
    {name, TL_DEFAULT_RETRIES, sizeof(tl_retry_policy), tl_configure_retries, .is_setting = true}
#define TL_PACE_RESOURCE(name) {name, "{}", sizeof(tl_pace), tl_configure_pace}

typedef enum tl_verdict {
    TL_BY_STATUS,
    TL_TRY_LATER,
    TL_TRY_NOW /* Something has been put right. A request gets only a few of these. */
} tl_verdict;

typedef struct tl_client tl_client;

/* Each is optional, and is called for every attempt. Text goes in the request's arena. */
typedef struct tl_client_ops {
    /* Turns the target into a URL, for a service whose base can change. */
    const char *(*address)(tl_client *client, tl_request *request);
    /* Adds credentials for `request->url`. Never called for a URL of another origin. */
    tl_code (*authorize)(tl_client *client, tl_request *request, tl_headers *headers,
                         tl_error *err);
    /* Sees each reply, redirects too. */
    tl_verdict (*judge)(tl_client *client, tl_request *request);
} tl_client_ops;

/* How one service is reached. Threads may share it. All that is zero has a default. */
struct tl_client {
    tl_client_ops ops;
    const char *base; /* With `address`, NULL means that every URL it gives is the service's. */
    tl_request_limit *concurrency;
    const tl_retry_policy *retries;
    tl_pace *pace;
    const char *ca_bundle;
    bool is_local;   /* A metadata service: never behind a proxy, and quick if it is there. */
    bool is_patient; /* With `is_local`: it is needed, so it may be slow or still starting. */
    atomic_bool reached, has_logged_withholding;
    /* The transport's. */
    atomic_uint epoch;
    tl_inbox arrivals; /* Transfers on the way to the queue. */
    tl_combiner combiner;
    int64_t in_flight;        /* With its candidate. */
    double window, slowed_at; /* As many requests as the server has shown that it takes. */
    int64_t usual_bytes;      /* A moving average of the sizes of whole objects. */
    tl_list queue;            /* Transfers that wait for the window or the limit. */
    bool is_backlogged, has_candidate;
    double swept_at;
};

/* Sends the requests side by side, and waits. Each then has a reply, whose status is the caller's
 * to check, but is none that is worth another try. TL_WOULD_BLOCK if the work may not wait. */
tl_code tl_http_send(tl_client *client, tl_request *requests, int count, tl_error *err);

/* The same in steps, for a caller that adds requests as others finish. Each is retried on its own,
 * but only during tl_exchange_next. Set `client`, zero the rest, and end with tl_exchange_end. */
typedef struct tl_exchange {
    tl_client *client;
    /* Optional. Several operations use it in turn, and it may lie idle between them. One that is
     * cancelled does not stop its requests. */
    bool is_shared;
    tl_list unfinished;
    const tl_work *work;
    atomic_bool is_abandoned;
    uint32_t started;       /* Attempts. */
    _Atomic uint32_t ended; /* Those that the transport has given back. */
} tl_exchange;

/* Borrows the request until it has finished, or the exchange has ended. */
tl_code tl_exchange_add(tl_exchange *exchange, tl_request *request, tl_error *err);

/* Gives a request that has finished. NULL if none is left, or unless it `waits`, if none has
 * finished yet. After a failure the exchange can only be ended. */
tl_code tl_exchange_next(tl_exchange *exchange, bool waits, tl_request **out, tl_error *err);

/* Abandons the requests that are left. */
void tl_exchange_end(tl_exchange *exchange);

/* ---- Text (url.c) ---- */

/* The texts one after another. It is several times as fast as a format. */
#define TL_JOIN(arena, ...) tl_join(arena, TL_NAMES(__VA_ARGS__))
const char *tl_join(tl_arena *arena, const char *const *texts);

/* Escapes all but letters, digits, "-._~" and the characters in `plain`. */
const char *tl_escape(tl_arena *arena, const char *text, const char *plain);
const char *tl_unescape(tl_arena *arena, const char *text, size_t length, bool plus_is_space);

/* The length of "scheme://host:port". 0 unless the scheme is http or https. */
size_t tl_origin_length(const char *url);
bool tl_same_origin(const char *a, const char *b);

/* Checks the URL of a service, which has no password or query, and drops slashes at its end. */
tl_code tl_endpoint_parse(tl_arena *arena, const char *text, const char **out, tl_error *err);

/* True if `text` is not empty and has only letters, digits and the characters in `others`. */
bool tl_is_name(const char *text, const char *others);

/* The first of the variables that is set and not empty, or NULL. */
const char *tl_environment(const char *const *names);

/* Seconds since 1970 from an HTTP date, or from one such as "2030-01-02T03:04:05Z". 0 if invalid.
 */
double tl_parse_http_date(const char *text);
double tl_parse_iso_date(const char *text);

#endif
