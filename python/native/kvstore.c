/* Calls on key-value stores. Each takes a callable that turns the plain result into its class. */
#include "native.h"

#include <stdlib.h>

int as_generation(PyObject *object, void *out)
{
    tl_generation *generation = out;
    char *bytes = "";
    Py_ssize_t length = 0;
    if (object != Py_None && PyBytes_AsStringAndSize(object, &bytes, &length) < 0) return 0;
    if ((size_t)length > sizeof generation->bytes) {
        PyErr_SetString(PyExc_ValueError, "The generation is too long to be one of this store's");
        return 0;
    }
    generation->length = (uint8_t)length;
    memcpy(generation->bytes, bytes, (size_t)length);
    return 1;
}

/* (state, bytes, generation, time) */
static PyObject *make_value(tl_future *future)
{
    const tl_value *value = tl_future_value(future);
    return Py_BuildValue("iy#y#d", (int)value->state, value->data, (Py_ssize_t)value->size,
                         value->generation.bytes, (Py_ssize_t)value->generation.length,
                         value->time);
}

/* The bytes that the library's text for a key or a path stands for. */
static PyObject *from_key(const char *key, bool binary)
{
    if (!binary) return PyBytes_FromString(key);
    const size_t size = strlen(key) / 2;
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!bytes || tl_key_to_bytes(key, PyBytes_AsString(bytes), size)) return bytes;
    Py_DECREF(bytes);
    return PyErr_Format(PyExc_ValueError, "Invalid key: \"%s\"", key);
}

/* One argument that is a key of the store, which is an earlier argument. */
typedef struct key_argument {
    tl_kvstore *const *store;
    const char *text;
    char spelled[256];
} key_argument;

static int as_key(PyObject *object, void *out)
{
    key_argument *key = out;
    char *bytes;
    Py_ssize_t size;
    if (PyBytes_AsStringAndSize(object, &bytes, &size) < 0) return 0;
    const bool binary = tl_kvstore_has_binary_keys(*key->store);
    if (binary ? (size_t)size >= sizeof key->spelled / 2 : strlen(bytes) != (size_t)size) {
        PyErr_Format(PyExc_ValueError, "Invalid key: it %s",
                     binary ? "is too long for this store" : "holds a null byte");
        return 0;
    }
    if (binary) tl_key_of_bytes(bytes, (size_t)size, key->spelled);
    key->text = binary ? key->spelled : bytes;
    return 1;
}

static PyObject *list_keys(tl_future *future, bool binary)
{
    const tl_key_list *list = tl_future_value(future);
    PyObject *keys = PyList_New((Py_ssize_t)list->count);
    for (size_t i = 0; keys && i < list->count; i++) {
        PyObject *key = from_key(list->keys[i], binary);
        if (!key || PyList_SetItem(keys, (Py_ssize_t)i, key) < 0) Py_CLEAR(keys);
    }
    return keys;
}

static PyObject *make_keys(tl_future *future)
{
    return list_keys(future, false);
}

static PyObject *make_binary_keys(tl_future *future)
{
    return list_keys(future, true);
}

static PyObject *as_write(Future *future)
{
    if (future && !future_track_write(future)) Py_CLEAR(future);
    return (PyObject *)future;
}

static PyObject *kvstore_open(PyObject *module, PyObject *args)
{
    const char *spec;
    tl_context *context;
    tl_kvstore *store;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sO&", &spec, as_context, &context)) return NULL;
    return tl_kvstore_open(spec, context, &store, &err) ? raise_error(&err, false)
                                                        : wrap_kvstore(store);
}

static PyObject *kvstore_with_path(PyObject *module, PyObject *args)
{
    tl_kvstore *store, *moved;
    key_argument path = {.store = &store};
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&O&", as_kvstore, &store, as_key, &path)) return NULL;
    return tl_kvstore_with_path(store, path.text, &moved, &err) ? raise_error(&err, false)
                                                                : wrap_kvstore(moved);
}

static PyObject *kvstore_path(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    if (!as_kvstore(object, &store)) return NULL;
    return from_key(tl_kvstore_path(store), tl_kvstore_has_binary_keys(store));
}

static PyObject *kvstore_url(PyObject *module, PyObject *object)
{
    tl_kvstore *store;
    char *url;
    tl_error err;
    if (!as_kvstore(object, &store)) return NULL;
    tl_code rc = tl_kvstore_url(store, &url, &err);
    return take_text(rc, url, &err);
}

static PyObject *kvstore_read(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    key_argument key = {.store = &store};
    long long start, end;
    tl_generation unless;
    PyObject *convert;
    tl_batch *batch;
    if (!PyArg_ParseTuple(args, "O&O&LLO&O&O", as_kvstore, &store, as_key, &key, &start, &end,
                          as_generation, &unless, as_batch, &batch, &convert))
        return NULL;
    tl_batch_use(batch);
    tl_future *started = tl_kvstore_read_async(store, key.text, start, end, &unless);
    tl_batch_use(NULL);
    return (PyObject *)future_new(started, make_value, convert);
}

static PyObject *kvstore_write(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    key_argument key = {.store = &store};
    const char *data;
    Py_ssize_t size;
    tl_generation only_if;
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&O&z#O&O", as_kvstore, &store, as_key, &key, &data, &size,
                          as_generation, &only_if, &convert))
        return NULL;
    return as_write(
        future_new(tl_kvstore_write_async(store, key.text, data, (size_t)size, &only_if),
                   make_value, convert));
}

static PyObject *kvstore_list(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    key_argument first = {.store = &store}, end = {.store = &store};
    PyObject *convert;
    if (!PyArg_ParseTuple(args, "O&O&O&O", as_kvstore, &store, as_key, &first, as_key, &end,
                          &convert))
        return NULL;
    return (PyObject *)future_new(tl_kvstore_list_async(store, first.text, end.text),
                                  tl_kvstore_has_binary_keys(store) ? make_binary_keys : make_keys,
                                  convert);
}

/* What a listing has found so far. The library's threads add to it without the GIL. */
typedef struct found_entry {
    struct found_entry *next;
    int64_t size;
    char key[];
} found_entry;

static tl_code keep_entries(void *user, const tl_list_entry *entries, size_t count, tl_error *err)
{
    found_entry **first = user;
    for (size_t i = 0; i < count; i++) {
        const size_t room = strlen(entries[i].key) + 1;
        found_entry *entry = malloc(sizeof *entry + room);
        if (!entry) {
            snprintf(err->message, sizeof err->message, "Out of memory");
            return TL_RESOURCE_EXHAUSTED;
        }
        entry->next = *first;
        entry->size = entries[i].size;
        memcpy(entry->key, entries[i].key, room);
        *first = entry;
    }
    return TL_OK;
}

static void free_entries(PyObject *capsule)
{
    found_entry **first = PyCapsule_GetPointer(capsule, NULL);
    for (found_entry *entry = *first, *next; entry; entry = next) {
        next = entry->next;
        free(entry);
    }
    free(first);
}

/* [(key, size)] */
static PyObject *make_entries(PyObject *capsule, PyObject *unused)
{
    found_entry *const *first = PyCapsule_GetPointer(capsule, NULL);
    PyObject *pairs = PyList_New(0);
    for (const found_entry *entry = *first; pairs && entry; entry = entry->next) {
        PyObject *pair = Py_BuildValue("yL", entry->key, (long long)entry->size);
        if (!pair || PyList_Append(pairs, pair) < 0) Py_CLEAR(pairs);
        Py_XDECREF(pair);
    }
    return pairs;
}

static PyObject *kvstore_entries(PyObject *module, PyObject *args)
{
    static PyMethodDef maker = {"make_entries", make_entries, METH_O, NULL};
    tl_kvstore *store;
    tl_list_options options = {0};
    int shallow, with_sizes;
    if (!PyArg_ParseTuple(args, "O&ypp", as_kvstore, &store, &options.prefix, &shallow,
                          &with_sizes))
        return NULL;
    options.flags = (shallow ? TL_LIST_SHALLOW : 0) | (with_sizes ? 0 : TL_LIST_KEYS_ONLY);
    found_entry **first = calloc(1, sizeof(found_entry *));
    if (!first) return PyErr_NoMemory();
    PyObject *capsule = PyCapsule_New(first, NULL, free_entries);
    if (!capsule) {
        free(first);
        return NULL;
    }
    PyObject *convert = PyCFunction_New(&maker, capsule);
    Future *future = NULL;
    if (convert)
        future = future_new(tl_kvstore_list_pages_async(store, &options, keep_entries, first), NULL,
                            convert);
    if (future && !future_borrow(future, capsule)) Py_CLEAR(future);
    Py_XDECREF(convert);
    Py_DECREF(capsule);
    return (PyObject *)future;
}

static PyObject *kvstore_delete_range(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    key_argument first = {.store = &store}, end = {.store = &store};
    if (!PyArg_ParseTuple(args, "O&O&O&", as_kvstore, &store, as_key, &first, as_key, &end))
        return NULL;
    return as_write(
        future_new(tl_kvstore_delete_range_async(store, first.text, end.text), NULL, NULL));
}

static PyObject *kvstore_merge(PyObject *module, PyObject *args)
{
    tl_kvstore *store;
    const char *changes;
    Py_ssize_t size;
    if (!PyArg_ParseTuple(args, "O&y#", as_kvstore, &store, &changes, &size)) return NULL;
    return as_write(future_new(tl_kvstore_merge_async(store, changes, (size_t)size), NULL, NULL));
}

static PyObject *kvstore_copy_range(PyObject *module, PyObject *args)
{
    tl_kvstore *store, *target;
    key_argument first = {.store = &store}, end = {.store = &store};
    if (!PyArg_ParseTuple(args, "O&O&O&O&", as_kvstore, &store, as_key, &first, as_key, &end,
                          as_kvstore, &target))
        return NULL;
    return as_write(
        future_new(tl_kvstore_copy_range_async(store, first.text, end.text, target), NULL, NULL));
}

PyMethodDef kvstore_functions[] = {FUNCTION(kvstore_open),
                                   FUNCTION(kvstore_with_path),
                                   {"kvstore_path", kvstore_path, METH_O, NULL},
                                   {"kvstore_url", kvstore_url, METH_O, NULL},
                                   FUNCTION(kvstore_read),
                                   FUNCTION(kvstore_write),
                                   FUNCTION(kvstore_list),
                                   FUNCTION(kvstore_entries),
                                   FUNCTION(kvstore_delete_range),
                                   FUNCTION(kvstore_merge),
                                   FUNCTION(kvstore_copy_range),
                                   {0}};
