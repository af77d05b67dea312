"""The C extensions. Without a compiler silo installs all the same: it takes slower paths, and lacks some filters."""

import sysconfig
from glob import glob

from setuptools import Extension, setup

# A free-threaded Python has no limited API.
IS_LIMITED = not sysconfig.get_config_var("Py_GIL_DISABLED")


def native(module: str, folder: str) -> Extension:
    return Extension(
        module,
        sorted(glob(f"{folder}/*.c")),
        depends=sorted({*glob(f"{folder}/*.h"), *glob("silo/native/*.h")}),
        define_macros=[("Py_LIMITED_API", "0x030B0000")] if IS_LIMITED else [],
        extra_compile_args=["-O3", "-fvisibility=hidden"],
        py_limited_api=IS_LIMITED,
        optional=True,
    )


setup(
    ext_modules=[
        native("silo.encode._kernel", "silo/encode/native"),
        native("silo._loops", "silo/native"),
        native("silo.filters._native", "silo/filters/native"),
    ],
    options={"bdist_wheel": {"py_limited_api": "cp311"}} if IS_LIMITED else {},
)
