/* Byte loops that NumPy cannot do quickly. Their twins in Python are in the files *loops.py. */
#include "loops.h"

int uses_vectors;

static PyObject *copy_segments(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer target, places, source, starts, lengths;
    Py_ssize_t width;
    if (!PyArg_ParseTuple(args, "w*y*y*y*y*n", &target, &places, &source, &starts, &lengths, &width)) return NULL;
    int sound = width > 0 && places.len == lengths.len && starts.len == lengths.len;
    for (Py_ssize_t n = 0; sound && n < lengths.len / 8; n++) {
        int64_t place = ((int64_t *)places.buf)[n], start = ((int64_t *)starts.buf)[n];
        int64_t length = ((int64_t *)lengths.buf)[n];
        sound = place >= 0 && start >= 0 && length >= 0 && length <= target.len / width - place &&
                length <= source.len / width - start;
        if (sound && length)
            memmove((char *)target.buf + place * width, (char *)source.buf + start * width, (size_t)(length * width));
    }
    PyBuffer_Release(&target), PyBuffer_Release(&places), PyBuffer_Release(&source);
    PyBuffer_Release(&starts), PyBuffer_Release(&lengths);
    if (!sound) return PyErr_SetString(PyExc_IndexError, "a segment lies outside its array"), NULL;
    Py_RETURN_NONE;
}

static PyObject *use_vectors(PyObject *module, PyObject *wanted) {
    (void)module;
    return PyBool_FromLong(uses_vectors = wanted == Py_True && HAS_VECTORS);
}

static PyMethodDef functions[] = {
    {"scan_json", scan_json, METH_VARARGS, NULL},
    {"scan_csv", scan_csv, METH_VARARGS, NULL},
    {"count_lines", count_lines, METH_O, NULL},
    {"find_words", find_words, METH_VARARGS, NULL},
    {"read_json_field", read_json_field, METH_VARARGS, NULL},
    {"write_json_lines", write_json_lines, METH_VARARGS, NULL},
    {"copy_segments", copy_segments, METH_VARARGS, NULL},
    {"read_ranges", read_ranges, METH_VARARGS, NULL},
    {"hash_runs", hash_runs, METH_VARARGS, NULL},
    {"band_keys", band_keys, METH_VARARGS, NULL},
    {"match_records", match_records, METH_VARARGS, NULL},
    {"spell", spell, METH_VARARGS, NULL},
    {"fold_words", fold_words, METH_VARARGS, NULL},
    {"hash_ranges", hash_ranges, METH_VARARGS, NULL},
    {"find_quotes", find_quotes, METH_VARARGS, NULL},
    {"use_vectors", use_vectors, METH_O, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "silo._loops", .m_methods = functions};

PyMODINIT_FUNC PyInit__loops(void) {
    uses_vectors = HAS_VECTORS;
    return PyModule_Create(&definition);
}
