/* The store plug-in "python", which carries the library's calls over to _stores/_server.py. */
#include "native.h"

#include <pthread.h>
#include <stdlib.h>

/* ---- Buckets: the servers, by the names that specs have for them ---- */

/* It lasts while a spec holds it or a store is open on it. */
typedef struct bucket {
    struct bucket *next;
    long users;
    reference *server;
    char name[];
} bucket;

static pthread_mutex_t buckets_mutex = PTHREAD_MUTEX_INITIALIZER;
static bucket *buckets;

static void lock_buckets(void)
{
    pthread_mutex_lock(&buckets_mutex);
}

static void unlock_buckets(void)
{
    pthread_mutex_unlock(&buckets_mutex);
}

static bucket *retain_bucket(const char *name)
{
    lock_buckets();
    bucket *found = buckets;
    while (found && strcmp(found->name, name) != 0) found = found->next;
    if (found) found->users++;
    unlock_buckets();
    return found;
}

static void release_bucket(void *handle)
{
    bucket *self = handle, **link = &buckets;
    lock_buckets();
    const bool is_last = !--self->users;
    while (is_last && *link != self) link = &(*link)->next;
    if (is_last) *link = self->next;
    unlock_buckets();
    if (!is_last) return;
    release_reference(self->server);
    free(self);
}

static tl_code open_bucket(void *data, const char *name, void **opened, tl_error *err)
{
    *opened = retain_bucket(name);
    if (*opened) return TL_OK;
    snprintf(err->message, sizeof err->message,
             "\"%s\" is gone, or belongs to another process; pickle the array to pass it on", name);
    return TL_FAILED_PRECONDITION;
}

static bucket *add_bucket(const char *name, PyObject *server)
{
    const size_t size = strlen(name) + 1;
    bucket *self = malloc(sizeof *self + size);
    if (!self) PyErr_NoMemory();
    reference *held = self ? new_reference(server) : NULL;
    if (!held) {
        free(self);
        return NULL;
    }
    *self = (bucket){.users = 1, .server = held};
    memcpy(self->name, name, size);
    lock_buckets();
    self->next = buckets;
    buckets = self;
    unlock_buckets();
    return self;
}

static void destroy_hold(PyObject *capsule)
{
    release_bucket(PyCapsule_GetPointer(capsule, "bucket"));
}

/* Takes a name, and the server to give it if it is free. Returns a hold on the bucket and its
 * server, or None if there is neither. */
static PyObject *bucket_hold(PyObject *module, PyObject *args)
{
    const char *name;
    PyObject *server;
    if (!PyArg_ParseTuple(args, "sO", &name, &server)) return NULL;
    bucket *self = retain_bucket(name);
    if (!self && server == Py_None) Py_RETURN_NONE;
    if (!self) self = add_bucket(name, server);
    PyObject *hold = self ? PyCapsule_New(self, "bucket", destroy_hold) : NULL;
    if (self && !hold) release_bucket(self);
    return hold ? Py_BuildValue("NO", hold, self->server->object) : NULL;
}

/* ---- Calls ---- */

/* One call, from when it is posted until Python finishes it. The library keeps all that it points
 * to until then. */
typedef struct store_call {
    event posted;
    const bucket *bucket;
    tl_future *promise;
    const char *key, *condition;
    tl_store_get *get;
    tl_store_outcome *outcome; /* For a write or a deletion. */
    const void *value;         /* NULL for a deletion. */
    size_t size;
    tl_store_found found; /* For a listing, as are the next two. */
    void *found_arg;
    bool shallow;
} store_call;

static void finish(store_call *call, tl_code code, const char *message)
{
    tl_error failure = {.code = code};
    snprintf(failure.message, sizeof failure.message, "%s", message);
    pending_calls--;
    tl_promise_finish(call->promise, code ? &failure : NULL);
    tl_future_release(call->promise);
    call->promise = NULL;
}

static void destroy_call(PyObject *capsule)
{
    store_call *call = PyCapsule_GetPointer(capsule, "store_call");
    if (call->promise) finish(call, TL_UNKNOWN, "The call was dropped");
    free(call);
}

/* The server's methods only hand the call to its event loop. */
static PyObject *start(const store_call *call, PyObject *server, PyObject *capsule)
{
    if (call->get)
        return PyObject_CallMethod(server, "get", "OyLL", capsule, call->key,
                                   (long long)call->get->offset, (long long)call->get->size);
    if (call->outcome)
        return PyObject_CallMethod(server, "put", "Oyy#z", capsule, call->key, call->value,
                                   (Py_ssize_t)call->size, call->condition);
    return PyObject_CallMethod(server, "list", "Oyi", capsule, call->key, (int)call->shallow);
}

static PyObject *take_call(event *e)
{
    store_call *call = (store_call *)e;
    PyObject *server = Py_NewRef(call->bucket->server->object);
    PyObject *capsule = PyCapsule_New(call, "store_call", destroy_call);
    PyObject *ignored = capsule ? start(call, server, capsule) : NULL;
    if (!ignored) PyErr_WriteUnraisable(server);
    if (!capsule) {
        finish(call, TL_RESOURCE_EXHAUSTED, "Out of memory");
        free(call);
    }
    Py_XDECREF(ignored);
    Py_XDECREF(capsule);
    Py_DECREF(server);
    return NULL;
}

static tl_code post(store_call wanted, tl_error *err)
{
    store_call *call = malloc(sizeof *call);
    wanted.promise = call ? tl_store_defer(err) : NULL;
    if (!wanted.promise) {
        free(call);
        return TL_RESOURCE_EXHAUSTED;
    }
    *call = wanted;
    call->posted.take = take_call;
    pending_calls++;
    post_event(&call->posted);
    return TL_OK;
}

static tl_code post_get(void *data, tl_store_get *get, tl_error *err)
{
    return post((store_call){.bucket = data, .key = get->key, .get = get}, err);
}

static tl_code post_put(void *data, const char *key, const void *value, size_t size,
                        const char *if_generation, tl_store_outcome *outcome, tl_error *err)
{
    return post((store_call){.bucket = data,
                             .key = key,
                             .condition = if_generation,
                             .outcome = outcome,
                             .value = value,
                             .size = size},
                err);
}

static tl_code post_erase(void *data, const char *key, const char *if_generation,
                          tl_store_outcome *outcome, tl_error *err)
{
    return post_put(data, key, NULL, 0, if_generation, outcome, err);
}

static tl_code post_list(void *data, const char *prefix, bool shallow, tl_store_found found,
                         void *arg, tl_error *err)
{
    return post(
        (store_call){
            .bucket = data, .key = prefix, .found = found, .found_arg = arg, .shallow = shallow},
        err);
}

static int as_call(PyObject *capsule, void *out)
{
    const store_call *call = *(store_call **)out = PyCapsule_GetPointer(capsule, "store_call");
    if (call && !call->promise)
        PyErr_SetString(PyExc_ValueError, "The call has been finished already");
    return call && call->promise;
}

/* For `get`. Takes the call, the value's generation and size, and the bytes of the range. The
 * library keeps any failure for itself, as it does for a listing. */
static PyObject *store_found_value(PyObject *module, PyObject *args)
{
    store_call *call;
    const char *generation;
    long long size;
    Py_buffer bytes;
    if (!PyArg_ParseTuple(args, "O&sLy*", as_call, &call, &generation, &size, &bytes)) return NULL;
    if (!tl_store_get_found(call->get, generation, size, NULL))
        tl_store_get_append(call->get, bytes.buf, (size_t)bytes.len, NULL);
    PyBuffer_Release(&bytes);
    Py_RETURN_NONE;
}

/* For `list`. Takes the call, a key, and its value's size or -1. */
static PyObject *store_found_key(PyObject *module, PyObject *args)
{
    store_call *call;
    const char *key;
    long long size;
    if (!PyArg_ParseTuple(args, "O&yL", as_call, &call, &key, &size)) return NULL;
    call->found(call->found_arg, key, size);
    Py_RETURN_NONE;
}

/* For `put`. Takes the call, and the new generation, or None if the condition failed. */
static PyObject *store_changed(PyObject *module, PyObject *args)
{
    store_call *call;
    const char *generation;
    if (!PyArg_ParseTuple(args, "O&z", as_call, &call, &generation)) return NULL;
    call->outcome->condition_failed = !generation;
    if (generation) snprintf(call->outcome->generation, TL_STORE_GENERATION_SIZE, "%s", generation);
    Py_RETURN_NONE;
}

/* Takes the call, the name of a code, and a message. */
static PyObject *store_finish(PyObject *module, PyObject *args)
{
    store_call *call;
    const char *name, *message;
    if (!PyArg_ParseTuple(args, "O&sy", as_call, &call, &name, &message)) return NULL;
    tl_code code = TL_OK;
    while (code < TL_DATA_LOSS && strcmp(tl_code_name(code), name) != 0) code++;
    finish(call, code, message);
    Py_RETURN_NONE;
}

bool prepare_stores(void)
{
    static const tl_store_plugin plugin = {.abi = TL_PLUGIN_ABI,
                                           .name = "python",
                                           .get = post_get,
                                           .put = post_put,
                                           .erase = post_erase,
                                           .list = post_list,
                                           .open = open_bucket,
                                           .close = release_bucket,
                                           .never_blocks = true,
                                           .may_miss_changes = true};
    tl_error err;
    const tl_code rc = tl_register_store(&plugin, &err);
    if (!rc) pthread_atfork(lock_buckets, unlock_buckets, unlock_buckets);
    if (rc && rc != TL_ALREADY_EXISTS) PyErr_SetString(PyExc_ImportError, err.message);
    return !rc || rc == TL_ALREADY_EXISTS;
}

PyMethodDef store_functions[] = {FUNCTION(bucket_hold),     FUNCTION(store_found_value),
                                 FUNCTION(store_found_key), FUNCTION(store_changed),
                                 FUNCTION(store_finish),    {0}};
