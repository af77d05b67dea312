"""The C extensions. Both are optional: without a compiler silo installs and takes its slower paths."""

from setuptools import Extension, setup


def native(module: str, *headers: str) -> Extension:
    return Extension(
        module,
        [module.replace(".", "/") + ".c"],
        depends=list(headers),
        define_macros=[("Py_LIMITED_API", "0x030B0000")],
        py_limited_api=True,
        optional=True,
    )


setup(
    ext_modules=[native("silo.encode._kernel", "silo/encode/scan.h", "silo/encode/speller.h"), native("silo._loops")],
    options={"bdist_wheel": {"py_limited_api": "cp311"}},
)
