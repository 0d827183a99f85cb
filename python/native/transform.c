/* Calls on index transforms, which Python holds as capsules. */
#include "native.h"

static PyObject *take_transform(tl_code code, tl_transform **transform, const tl_error *err,
                                bool indexing)
{
    return code ? raise_error(err, indexing) : wrap_transform(*transform);
}

static bool check_rank(Py_ssize_t rank)
{
    if (rank > TL_MAX_RANK)
        PyErr_Format(PyExc_ValueError, "Rank %zd is outside valid range [0, %d]", rank,
                     TL_MAX_RANK);
    return rank >= 0 && rank <= TL_MAX_RANK;
}

/* (kind, input dimension, offset, stride, C-ordered int64 array or None, range lower, range upper)
 */
static bool parse_map(PyObject *item, int rank, tl_map *map)
{
    int kind;
    PyArrayObject *values;
    if (!PyArg_ParseTuple(item, "iillOll", &kind, &map->input_dim, &map->offset, &map->stride,
                          &values, &map->range_lower, &map->range_upper))
        return false;
    map->kind = (tl_map_kind)kind;
    if (map->kind != TL_MAP_ARRAY) return true;
    if (!PyArray_Check((PyObject *)values) || PyArray_TYPE(values) != NPY_INT64 ||
        !PyArray_ISCARRAY_RO(values) || PyArray_NDIM(values) != rank) {
        PyErr_Format(PyExc_ValueError, "An index array must have rank %d", rank);
        return false;
    }
    map->values = PyArray_DATA(values);
    map->shape = PyArray_DIMS(values);
    return true;
}

/* Takes a tuple of (lower, upper, implicit lower, implicit upper, label), and one of maps or None.
 */
static PyObject *transform_create(PyObject *module, PyObject *args)
{
    PyObject *given_dims, *given_maps;
    if (!PyArg_ParseTuple(args, "O!O", &PyTuple_Type, &given_dims, &given_maps)) return NULL;
    const Py_ssize_t rank = PyTuple_Size(given_dims),
                     outputs = given_maps == Py_None ? rank : PyTuple_Size(given_maps);
    tl_dim dims[TL_MAX_RANK];
    tl_map maps[TL_MAX_RANK];
    if (!check_rank(rank) || !check_rank(outputs)) return NULL;
    for (int d = 0; d < rank; d++) {
        int lower, upper;
        if (!PyArg_ParseTuple(PyTuple_GetItem(given_dims, d), "llpps", &dims[d].lower,
                              &dims[d].upper, &lower, &upper, &dims[d].label))
            return NULL;
        dims[d].implicit_lower = lower;
        dims[d].implicit_upper = upper;
    }
    for (int o = 0; given_maps != Py_None && o < outputs; o++)
        if (!parse_map(PyTuple_GetItem(given_maps, o), (int)rank, &maps[o])) return NULL;
    tl_transform *t;
    tl_error err;
    return take_transform(tl_transform_create((int)rank, dims, (int)outputs,
                                              given_maps == Py_None ? NULL : maps, &t, &err),
                          &t, &err, false);
}

static PyObject *transform_dims(PyObject *module, PyObject *object)
{
    tl_transform *t;
    PyObject *tuple = as_transform(object, &t) ? PyTuple_New(tl_transform_input_rank(t)) : NULL;
    for (int d = 0; tuple && d < tl_transform_input_rank(t); d++) {
        const tl_dim dim = tl_transform_dims(t)[d];
        PyObject *item = Py_BuildValue(
            "llOON", dim.lower, dim.upper, dim.implicit_lower ? Py_True : Py_False,
            dim.implicit_upper ? Py_True : Py_False,
            PyUnicode_DecodeUTF8(dim.label, (Py_ssize_t)strlen(dim.label), "replace"));
        if (!item || PyTuple_SetItem(tuple, d, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *transform_maps(PyObject *module, PyObject *object)
{
    tl_transform *t;
    PyObject *tuple = as_transform(object, &t) ? PyTuple_New(tl_transform_output_rank(t)) : NULL;
    for (int o = 0; tuple && o < tl_transform_output_rank(t); o++) {
        const tl_map *map = &tl_transform_maps(t)[o];
        tl_buffer values = {0};
        if (map->kind == TL_MAP_ARRAY)
            values = tl_buffer_dense((void *)map->values, tl_dtype_find("int64"),
                                     tl_transform_input_rank(t), map->shape, TL_ORDER_C);
        PyObject *item =
            Py_BuildValue("iillNll", (int)map->kind, map->input_dim, map->offset, map->stride,
                          values.dtype ? copy_to_ndarray(&values) : Py_NewRef(Py_None),
                          map->range_lower, map->range_upper);
        if (!item || PyTuple_SetItem(tuple, o, item) < 0) Py_CLEAR(tuple);
    }
    return tuple;
}

static PyObject *transform_parse(PyObject *module, PyObject *args)
{
    const char *json;
    int as_domain;
    tl_transform *t;
    tl_error err;
    if (!PyArg_ParseTuple(args, "sp", &json, &as_domain)) return NULL;
    return take_transform((as_domain ? tl_domain_parse : tl_transform_parse)(json, &t, &err), &t,
                          &err, false);
}

static PyObject *transform_json(PyObject *module, PyObject *args)
{
    tl_transform *t;
    int as_domain;
    char *out;
    tl_error err;
    if (!PyArg_ParseTuple(args, "O&p", as_transform, &t, &as_domain)) return NULL;
    tl_code rc = (as_domain ? tl_domain_json : tl_transform_json)(t, &out, &err);
    return take_text(rc, out, &err);
}

static PyObject *transform_equal(PyObject *module, PyObject *args)
{
    tl_transform *a, *b;
    return PyArg_ParseTuple(args, "O&O&", as_transform, &a, as_transform, &b)
               ? PyBool_FromLong(tl_transform_equal(a, b))
               : NULL;
}

#define BINARY(name, indexing)                                                                     \
    static PyObject *name(PyObject *module, PyObject *args)                                        \
    {                                                                                              \
        tl_transform *a, *b, *t;                                                                   \
        tl_error err;                                                                              \
        if (!PyArg_ParseTuple(args, "O&O&", as_transform, &a, as_transform, &b)) return NULL;      \
        return take_transform(tl_##name(a, b, &t, &err), &t, &err, indexing);                      \
    }

BINARY(transform_compose, true)
BINARY(transform_slice, true)
BINARY(domain_intersect, false)
BINARY(domain_hull, false)

static PyObject *transform_map(PyObject *module, PyObject *args)
{
    tl_transform *t;
    PyObject *position;
    int64_t input[TL_MAX_RANK], output[TL_MAX_RANK];
    tl_error err;
    const int count = PyArg_ParseTuple(args, "O&O", as_transform, &t, &position)
                          ? parse_integers(position, input)
                          : -1;
    if (count < 0) return NULL;
    if (count != tl_transform_input_rank(t))
        return PyErr_Format(PyExc_ValueError,
                            "%d indices cannot be used with a transform of input rank %d", count,
                            tl_transform_input_rank(t));
    return tl_transform_map(t, input, output, &err)
               ? raise_error(&err, false)
               : tuple_of_integers(tl_transform_output_rank(t), output);
}

/* With None for the transform it only checks the key. */
static PyObject *transform_index(PyObject *module, PyObject *args)
{
    PyObject *object, *key, *result = NULL;
    int mode, numpy_rules = false;
    tl_transform *t = NULL;
    if (!PyArg_ParseTuple(args, "OOi|p", &object, &key, &mode, &numpy_rules) ||
        (object != Py_None && !as_transform(object, &t)))
        return NULL;
    term_list list;
    tl_error err;
    if ((numpy_rules ? parse_numpy_terms : parse_terms)(key, &list))
        result = t ? take_transform((numpy_rules ? tl_transform_index_numpy : tl_transform_index)(
                                        t, list.terms, list.count, (tl_index_mode)mode, &t, &err),
                                    &t, &err, true)
                   : Py_NewRef(Py_None);
    Py_XDECREF(list.arrays);
    return result;
}

/* Returns the number of specs in the tuple, or -1. */
static int parse_dim_specs(PyObject *tuple, tl_dim_spec *specs)
{
    const Py_ssize_t count = PyTuple_Size(tuple);
    if (count > MAX_TERMS) PyErr_SetString(PyExc_IndexError, "Too many dimensions are specified");
    for (Py_ssize_t i = 0; i < count && !PyErr_Occurred(); i++)
        as_dim_spec(PyTuple_GetItem(tuple, i), &specs[i]);
    return PyErr_Occurred() ? -1 : (int)count;
}

typedef struct operands {
    term_list terms;
    tl_dim_spec specs[MAX_TERMS];
    const char *labels[MAX_TERMS];
    int64_t values[TL_MAX_RANK];
} operands;

/* (kind, for each, mode, tuple of operands) */
static bool parse_op(PyObject *item, operands *space, tl_dim_op *op)
{
    int kind, for_each, mode;
    PyObject *list;
    if (!PyArg_ParseTuple(item, "ipiO!", &kind, &for_each, &mode, &PyTuple_Type, &list))
        return false;
    *op = (tl_dim_op){
        (tl_dim_op_kind)kind, -1,           for_each,     (tl_index_mode)mode, space->terms.terms,
        space->values,        space->specs, space->labels};
    if (op->kind == TL_OP_INDEX)
        op->count = parse_terms(list, &space->terms) ? space->terms.count : -1;
    else if (op->kind == TL_OP_TRANSPOSE || op->kind == TL_OP_LABEL)
        op->count = parse_dim_specs(list, space->specs);
    else
        op->count = parse_integers(list, space->values);
    for (int i = 0; op->kind == TL_OP_LABEL && i < op->count; i++)
        space->labels[i] = space->specs[i].label;
    return op->count >= 0;
}

static PyObject *transform_apply(PyObject *module, PyObject *args)
{
    tl_transform *t;
    PyObject *selection, *given, *result = NULL;
    tl_dim_spec dims[MAX_TERMS];
    if (!PyArg_ParseTuple(args, "O&O!O!", as_transform, &t, &PyTuple_Type, &selection,
                          &PyTuple_Type, &given))
        return NULL;
    const int dim_count = parse_dim_specs(selection, dims), count = (int)PyTuple_Size(given);
    operands *spaces = PyMem_Calloc((size_t)count + 1, sizeof *spaces);
    tl_dim_op *ops = PyMem_Calloc((size_t)count + 1, sizeof *ops);
    bool ok = dim_count >= 0 && ((spaces && ops) || PyErr_NoMemory());
    for (int i = 0; ok && i < count; i++)
        ok = parse_op(PyTuple_GetItem(given, i), &spaces[i], &ops[i]);
    tl_error err;
    if (ok)
        result = take_transform(tl_transform_apply(t, dims, dim_count, ops, count, &t, &err), &t,
                                &err, true);
    for (int i = 0; spaces && i < count; i++) Py_XDECREF(spaces[i].terms.arrays);
    PyMem_Free(spaces);
    PyMem_Free(ops);
    return result;
}

static PyObject *transform_find_dims(PyObject *module, PyObject *args)
{
    tl_transform *t;
    PyObject *selection;
    tl_dim_spec dims[MAX_TERMS];
    int numbers[TL_MAX_RANK], count;
    int64_t wide[TL_MAX_RANK];
    tl_error err;
    const int dim_count =
        PyArg_ParseTuple(args, "O&O!", as_transform, &t, &PyTuple_Type, &selection)
            ? parse_dim_specs(selection, dims)
            : -1;
    if (dim_count < 0) return NULL;
    if (tl_transform_find_dims(t, dims, dim_count, numbers, &count, &err))
        return raise_error(&err, dim_count == 1);
    for (int i = 0; i < count; i++) wide[i] = numbers[i];
    return tuple_of_integers(count, wide);
}

PyMethodDef transform_functions[] = {FUNCTION(transform_create),
                                     FUNCTION(transform_parse),
                                     FUNCTION(transform_json),
                                     FUNCTION(transform_equal),
                                     FUNCTION(transform_compose),
                                     FUNCTION(transform_slice),
                                     FUNCTION(domain_intersect),
                                     FUNCTION(domain_hull),
                                     FUNCTION(transform_map),
                                     FUNCTION(transform_index),
                                     FUNCTION(transform_apply),
                                     FUNCTION(transform_find_dims),
                                     {"transform_dims", transform_dims, METH_O, NULL},
                                     {"transform_maps", transform_maps, METH_O, NULL},
                                     {0}};
