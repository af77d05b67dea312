/* Many small reads with one release of the interpreter's lock, which a busy training thread is slow to hand back. */
#include "loops.h"

#include <errno.h>
#include <unistd.h>

int read_whole(int descriptor, char *to, int64_t start, int64_t size) {
    while (size) {
        ssize_t count = pread(descriptor, to, (size_t)size, (off_t)start);
        if (count < 0 && errno == EINTR) continue;
        if (count <= 0) return 0;
        to += count, start += count, size -= count;
    }
    return 1;
}

static PyObject *read_all(const int64_t *descriptors, const int64_t *starts, const int64_t *sizes, Py_ssize_t count) {
    Py_ssize_t total = 0, done = 0;
    for (Py_ssize_t n = 0; n < count; total += sizes[n++])
        if (sizes[n] < 0 || sizes[n] > PY_SSIZE_T_MAX - total) return PyLong_FromSsize_t(n);
    PyObject *content = PyBytes_FromStringAndSize(NULL, total);
    if (!content) return NULL;
    char *to = PyBytes_AsString(content);
    PyThreadState *thread = PyEval_SaveThread();
    while (done < count && read_whole((int)descriptors[done], to, starts[done], sizes[done])) to += sizes[done++];
    PyEval_RestoreThread(thread);
    if (done == count) return content;
    Py_DECREF(content);
    return PyLong_FromSsize_t(done);
}

PyObject *read_ranges(PyObject *module, PyObject *args) {
    (void)module;
    Py_buffer descriptors, starts, sizes;
    if (!PyArg_ParseTuple(args, "y*y*y*", &descriptors, &starts, &sizes)) return NULL;
    PyObject *found = descriptors.len == sizes.len && starts.len == sizes.len
                          ? read_all(descriptors.buf, starts.buf, sizes.buf, sizes.len / 8)
                          : PyErr_Format(PyExc_ValueError, "expected three arrays of one length");
    PyBuffer_Release(&descriptors), PyBuffer_Release(&starts), PyBuffer_Release(&sizes);
    return found;
}
