"""Object storage, through `pyarrow.fs`."""
