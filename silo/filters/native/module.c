/* The filters' loops over text. They have no twins in Python: their plain references are in the tests. */
#include "filters.h"

int open_texts(Texts *texts) {
    const int64_t *bounds = texts->bounds.buf;
    texts->count = texts->bounds.len / 8 - 1;
    int is_sound = texts->count >= 0 && bounds[0] >= 0 && bounds[texts->count] <= texts->data.len - PADDING;
    for (Py_ssize_t number = 0; is_sound && number < texts->count; number++)
        is_sound = bounds[number] <= bounds[number + 1] && bounds[number + 1] - bounds[number] < UINT32_MAX;
    if (is_sound) return 1;
    close_texts(texts);
    PyErr_SetString(PyExc_ValueError, "expected texts of under 4 GiB inside their padded data");
    return 0;
}

void close_texts(Texts *texts) {
    PyBuffer_Release(&texts->data);
    PyBuffer_Release(&texts->bounds);
}

static PyMethodDef functions[] = {
    {"compile_exceptions", compile_exceptions, METH_VARARGS, NULL},
    {"count_tokens", count_tokens, METH_VARARGS, NULL},
    {"token_starts", token_starts, METH_VARARGS, NULL},
    {"judge", judge, METH_VARARGS, NULL},
    {"lines_with_identifiers", lines_with_identifiers, METH_VARARGS, NULL},
    {"lines_with_mojibake", lines_with_mojibake, METH_VARARGS, NULL},
    {"index_words", index_words, METH_VARARGS, NULL},
    {"average_rows", average_rows, METH_VARARGS, NULL},
    {0},
};
static PyModuleDef definition = {PyModuleDef_HEAD_INIT, .m_name = "silo.filters._native", .m_methods = functions};

PyMODINIT_FUNC PyInit__native(void) {
    load_kinds();
    return PyModule_Create(&definition);
}
