/* libevent, loaded on first use, so that it does not slow the start of other programs. */
#ifndef TL_OPS_SERVE_LIBEVENT_H
#define TL_OPS_SERVE_LIBEVENT_H

#include <event2/buffer.h>
#include <event2/bufferevent.h>
#include <event2/event.h>
#include <event2/http.h>
#include <event2/listener.h>

#include "util/error.h"

/* clang-format off */
#define TL_EVENT_FUNCTIONS(X) \
    X(event_base_new) X(event_base_free) X(event_base_dispatch) X(event_base_loopbreak) \
    X(event_new) X(event_free) X(event_add) X(event_pending) \
    X(evconnlistener_new) X(evconnlistener_free) X(evconnlistener_enable) \
    X(evconnlistener_disable) X(evconnlistener_set_error_cb) \
    X(bufferevent_socket_new) X(bufferevent_incref) X(bufferevent_decref) X(bufferevent_getcb) \
    X(bufferevent_getfd) X(bufferevent_get_output) X(bufferevent_setwatermark) \
    X(bufferevent_trigger_event) X(bufferevent_set_max_single_write) \
    X(evbuffer_add) X(evbuffer_add_reference) X(evbuffer_get_length) \
    X(evhttp_new) X(evhttp_free) X(evhttp_bind_listener) X(evhttp_set_bevcb) X(evhttp_set_gencb) \
    X(evhttp_set_max_headers_size) X(evhttp_set_max_body_size) X(evhttp_set_allowed_methods) \
    X(evhttp_find_header) X(evhttp_add_header) \
    X(evhttp_send_reply) X(evhttp_uri_get_path) X(evhttp_uridecode) \
    X(evhttp_connection_get_bufferevent) X(evhttp_request_get_connection) \
    X(evhttp_request_get_command) X(evhttp_request_get_host) X(evhttp_request_get_evhttp_uri) \
    X(evhttp_request_get_input_headers) X(evhttp_request_get_output_headers) \
    X(evhttp_request_get_output_buffer)
/* clang-format on */

/* NOLINTNEXTLINE(bugprone-macro-parentheses): the argument is a member's name. */
#define TL_EVENT_MEMBER(name) __typeof__(name) *name;

extern struct tl_event {
    TL_EVENT_FUNCTIONS(TL_EVENT_MEMBER)
} tl_event;

/* Fills that in. */
tl_code tl_libevent_load(tl_error *err);

#endif
