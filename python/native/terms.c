/* Parses Python's indexing expressions into terms. */
#include "native.h"

static tl_term *add_term(term_list *list, tl_term_kind kind)
{
    if (list->count == MAX_TERMS) {
        PyErr_SetString(PyExc_IndexError, "Too many indices");
        return NULL;
    }
    tl_term *term = &list->terms[list->count++];
    *term = (tl_term){.kind = kind};
    return term;
}

static bool parse_index(PyObject *object, int64_t *out)
{
    *out = PyNumber_AsSsize_t(object, PyExc_IndexError);
    if (*out == TL_NONE) PyErr_Format(PyExc_IndexError, "Index %S is out of range", object);
    return (*out != -1 && *out != TL_NONE) || !PyErr_Occurred();
}

/* One of a slice's three parts: None, an integer, or one of those for each of several dimensions.
 */
typedef struct slice_part {
    int count; /* -1 for a single value. */
    int64_t values[TL_MAX_RANK];
} slice_part;

static bool parse_slice_part(PyObject *slice, PyObject *name, slice_part *out)
{
    PyObject *part = PyObject_GetAttr(slice, name);
    if (!part) return false;
    out->count = -1;
    out->values[0] = TL_NONE;
    bool ok = part == Py_None;
    const bool many = !ok && (PyArray_Check(part) ? PyArray_NDIM((PyArrayObject *)part) > 0
                                                  : PySequence_Check(part));
    if (many)
        ok = (out->count = parse_integers(part, out->values)) >= 0;
    else if (!ok && PyIndex_Check(part))
        ok = parse_index(part, out->values);
    else if (!ok)
        PyErr_SetString(PyExc_TypeError,
                        "slice indices must be integers or None or have an __index__ method");
    Py_DECREF(part);
    return ok;
}

static bool parse_slice(PyObject *slice, term_list *list)
{
    static const char *const spellings[] = {"start", "stop", "step"};
    static PyObject *names[3];
    slice_part parts[3];
    int count = -1;
    for (int p = 0; p < 3; p++) {
        if (!names[p] && !(names[p] = PyUnicode_InternFromString(spellings[p]))) return false;
        if (!parse_slice_part(slice, names[p], &parts[p])) return false;
        if (parts[p].count >= 0 && count >= 0 && parts[p].count != count) {
            PyErr_Format(PyExc_IndexError, "The parts of %R have different lengths", slice);
            return false;
        }
        if (parts[p].count >= 0) count = parts[p].count;
    }
    for (int d = 0; d < (count < 0 ? 1 : count); d++) {
        tl_term *term = add_term(list, TL_TERM_SLICE);
        if (!term) return false;
        term->start = parts[0].values[parts[0].count < 0 ? 0 : d];
        term->stop = parts[1].values[parts[1].count < 0 ? 0 : d];
        term->step = parts[2].values[parts[2].count < 0 ? 0 : d];
    }
    return true;
}

/* Python's own reading of a slice, which takes ends of any size. */
static bool parse_numpy_slice(PyObject *slice, term_list *list)
{
    Py_ssize_t start, stop, step;
    tl_term *term = add_term(list, TL_TERM_SLICE);
    if (!term || PySlice_Unpack(slice, &start, &stop, &step) < 0) return false;
    *term = tl_slice(start + (start == TL_NONE), stop + (stop == TL_NONE), step);
    return true;
}

/* An empty list counts as integers, although NumPy makes floats of it. */
static PyArrayObject *index_array(PyObject *object)
{
    PyArrayObject *array = (PyArrayObject *)PyArray_FromAny(object, NULL, 0, 0, 0, NULL);
    if (!array || PyArray_ISBOOL(array)) return array;
    PyObject *integers = NULL;
    if (PyArray_ISINTEGER(array) || (!PyArray_Check(object) && PyArray_SIZE(array) == 0))
        integers = PyArray_FromArray(array, PyArray_DescrFromType(NPY_INT64), NPY_ARRAY_FORCECAST);
    else if (PyArray_Check(object))
        PyErr_SetString(PyExc_IndexError,
                        "Arrays used as indices must be of integer (or boolean) type");
    else
        PyErr_SetString(PyExc_IndexError,
                        "Only integers, slices (`:`), ellipsis (`...`), tensorlith.newaxis "
                        "(`None`) and integer or boolean arrays are valid indices");
    Py_DECREF(array);
    return (PyArrayObject *)integers;
}

static bool parse_array(PyObject *object, term_list *list)
{
    if (!list->arrays && !(list->arrays = PyList_New(0))) return false;
    PyArrayObject *array = index_array(object);
    if (!array) return false;
    const bool kept = PyList_Append(list->arrays, (PyObject *)array) == 0;
    Py_DECREF(array);
    tl_term *term =
        kept ? add_term(list, PyArray_ISBOOL(array) ? TL_TERM_MASK : TL_TERM_ARRAY) : NULL;
    if (!term) return false;
    term->rank = PyArray_NDIM(array);
    term->shape = PyArray_DIMS(array);
    term->strides = PyArray_STRIDES(array);
    term->data = PyArray_DATA(array);
    return true;
}

static bool parse_term(PyObject *object, bool numpy_rules, term_list *list)
{
    if (PySlice_Check(object)) return (numpy_rules ? parse_numpy_slice : parse_slice)(object, list);
    if (object == Py_None) return add_term(list, TL_TERM_NEW_AXIS);
    if (object == Py_Ellipsis) return add_term(list, TL_TERM_ELLIPSIS);
    if (PyBool_Check(object) || PyArray_IsScalar(object, Bool) || PyArray_Check(object) ||
        !PyIndex_Check(object))
        return parse_array(object, list);
    tl_term *term = add_term(list, TL_TERM_INDEX);
    return term && parse_index(object, &term->start);
}

static bool parse_key(PyObject *key, bool numpy_rules, term_list *out)
{
    out->count = 0;
    out->arrays = NULL;
    if (!PyTuple_Check(key)) return parse_term(key, numpy_rules, out);
    for (Py_ssize_t i = 0, count = PyTuple_Size(key); i < count; i++)
        if (!parse_term(PyTuple_GetItem(key, i), numpy_rules, out)) return false;
    return true;
}

bool parse_terms(PyObject *key, term_list *out)
{
    return parse_key(key, false, out);
}

bool parse_numpy_terms(PyObject *key, term_list *out)
{
    return parse_key(key, true, out);
}

int as_dim_spec(PyObject *object, void *out)
{
    tl_dim_spec *spec = out;
    term_list list = {0};
    *spec = (tl_dim_spec){.is_range = PySlice_Check(object)};
    if (PyUnicode_Check(object)) return PyArg_Parse(object, "s", &spec->label);
    if (!spec->is_range) return parse_index(object, &spec->start);
    if (!parse_slice(object, &list)) return 0;
    *spec = (tl_dim_spec){NULL, true, list.terms->start, list.terms->stop, list.terms->step};
    return 1;
}
