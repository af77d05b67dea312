#pragma once

#define PY_SSIZE_T_CLEAN
#include <Python.h>
#include <stdlib.h>

#include "vectors.h"

static const uint64_t BASE = UINT64_C(0x9E3779B97F4A7C15), MIXER = UINT64_C(0xD6E8FEB86659FD93);

static inline uint64_t mixed(uint64_t value) {
    value = (value ^ value >> 32) * MIXER;
    return value ^ value >> 32;
}

/* record_ends.c */
PyObject *scan_json(PyObject *module, PyObject *args);
PyObject *scan_csv(PyObject *module, PyObject *args);
PyObject *count_lines(PyObject *module, PyObject *data);

/* json_field.c */
PyObject *read_json_field(PyObject *module, PyObject *args);
PyObject *write_json_lines(PyObject *module, PyObject *args);

/* letters.c */
int are_bounds(const Py_buffer *bounds, int64_t limit); /* It sets an error if they are not. */
PyObject *spell(PyObject *module, PyObject *args);
PyObject *fold_words(PyObject *module, PyObject *args);
PyObject *hash_ranges(PyObject *module, PyObject *args);

/* matches.c */
PyObject *match_records(PyObject *module, PyObject *args);

/* quotes.c */
PyObject *find_quotes(PyObject *module, PyObject *args);

/* read_ranges.c */
int read_whole(int descriptor, char *to, int64_t start, int64_t size);
PyObject *read_ranges(PyObject *module, PyObject *args);

/* runs.c */
typedef struct {
    Py_ssize_t shared, either; /* `either` is -1 if there was no memory */
} Overlap;
Overlap overlap_of(const Py_buffer *first, const Py_buffer *second, Py_ssize_t length);
int differ_in_a_phrase(const Py_buffer *first, const Py_buffer *second, Py_ssize_t length, int are_answers);
PyObject *hash_runs(PyObject *module, PyObject *args);
PyObject *band_keys(PyObject *module, PyObject *args);

/* words.c */
PyObject *find_words(PyObject *module, PyObject *args);
