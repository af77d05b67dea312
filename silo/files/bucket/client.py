"""Requests to a bucket: repeated while the fault may pass, and explained when it will not."""

import errno
import functools
import os
import random
import re
import threading
import time
from collections.abc import Callable
from datetime import timedelta
from typing import Any

from silo.errors import OptionError, StorageError
from silo.files.bucket.side_by_side import Result
from silo.phrases import MIB, excerpt
from silo.variables import Variable

CLIENT_BYTES = 48 * MIB
"""The client, and the ranges in hand and on their way."""
_DEFAULT_RETRY_SECONDS = 60.0
_FIRST_PAUSE, _LONGEST_PAUSE = 0.1, 4.0
_SECRET_VARIABLES = ("AWS_SECRET_ACCESS_KEY", "AWS_SESSION_TOKEN", "AWS_ACCESS_KEY_ID")
_CREDENTIALS = {
    "s3": "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or the AWS profile or role",
    "gs": "GOOGLE_APPLICATION_CREDENTIALS, or the service account",
}
# Arrow tells these apart only in its messages.
_REFUSED = re.compile(
    r"ACCESS_DENIED|INVALID_ACCESS_KEY|SIGNATURE_DOES_NOT_MATCH|ExpiredToken|InvalidToken|status 40[13]\b"
    r"|PERMISSION_DENIED|UNAUTHENTICATED"
)
_NO_BUCKET = re.compile(r"NO_SUCH_BUCKET|NoSuchBucket|Bucket '[^']*' not found")
_NO_OBJECT = re.compile(r"NO_SUCH_KEY|RESOURCE_NOT_FOUND|Path does not exist")
_MISDIRECTED = re.compile(r"status (30[17]|400)\b|PermanentRedirect|AuthorizationHeaderMalformed|INVALID_ARGUMENT")


class Refused(StorageError):
    """The credentials do not allow a request."""


def request(scheme: str, bucket: str, about: str, action: Callable[[Any], Result]) -> Result:
    """Calls `action` with the bucket's file system. Raises FileNotFoundError or StorageError."""
    from pyarrow import ArrowException

    pause, deadline, patience = _FIRST_PAUSE, None, _retry_seconds()
    while True:
        try:
            return action(_file_system(scheme, bucket, os.getpid(), _endpoint(), _login()))
        except (OSError, ArrowException) as error:  # Arrow raises the second for some of GCS's answers.
            cause, number = _without_secrets(str(error)), getattr(error, "errno", None)
        # Outside the handler, so that no traceback shows the client's own message.
        if lasting := _lasting_fault(scheme, bucket, about, cause, number):
            raise lasting
        if deadline is None:
            deadline = time.monotonic() + patience
        if time.monotonic() >= deadline or _is_keeping_python_from_exiting():
            raise StorageError(
                f"{about}: the storage still fails after {patience:g} s ({cause}). Check the network and "
                f"the endpoint ({_without_secrets(_endpoint()) or 'the default one'}), or raise SILO_RETRY_SECONDS."
            )
        if pause < _LONGEST_PAUSE <= 2 * pause:
            import logging

            logging.getLogger("silo").warning("%s: %s; trying again", about, cause)
        time.sleep(pause * random.uniform(0.5, 1))  # Workers that failed together come back apart.
        pause = min(_LONGEST_PAUSE, 2 * pause)


def _is_keeping_python_from_exiting() -> bool:
    """Python waits for the threads of a pool before it exits, and tells of that in no public way."""
    return getattr(threading, "_SHUTTING_DOWN", False) and threading.current_thread().name.startswith("silo-")


def no_bucket(scheme: str, bucket: str) -> StorageError:
    where = f" at {_without_secrets(_endpoint())}" if scheme == "s3" and _endpoint() else ""
    return StorageError(f"{scheme}://{bucket}: there is no such bucket{where}. Check its name, or create it first.")


def _lasting_fault(scheme: str, bucket: str, about: str, cause: str, number: int | None) -> Exception | None:
    if _NO_BUCKET.search(cause):
        return no_bucket(scheme, bucket)
    if number == errno.ENOENT or _NO_OBJECT.search(cause):
        return FileNotFoundError(errno.ENOENT, "No such object", about)
    if number == errno.EACCES or _REFUSED.search(cause):
        return Refused(f"{about}: access was refused ({cause}). Check {_CREDENTIALS[scheme]}, and what they permit.")
    if _MISDIRECTED.search(cause):
        remedy = "Check AWS_REGION, and that the credentials have not expired."
        return StorageError(f"{about}: the request was not accepted ({cause}). {remedy}")
    return None


@functools.lru_cache(64)
def _file_system(scheme: str, bucket: str, process: int, endpoint: str, login: int) -> Any:
    """Gives Arrow's client.

    Each process has its own, since connections do not survive a fork, and new settings get one.
    """
    from pyarrow import fs

    is_anonymous = Variable.SILO_ANONYMOUS.read() == "1"
    if scheme == "gs":
        return fs.GcsFileSystem(anonymous=is_anonymous, retry_time_limit=timedelta(seconds=10))
    # A small file then takes one request and not three. Older releases of Arrow have neither option.
    newer = {"allow_delayed_open": True, "tls_ca_file_path": os.environ.get("AWS_CA_BUNDLE")}
    return fs.S3FileSystem(
        **{name: value for name, value in newer.items() if value and name in fs.S3FileSystem.__doc__},
        anonymous=is_anonymous,
        force_virtual_addressing=os.environ.get("AWS_S3_ADDRESSING_STYLE") == "virtual",
        proxy_options=Variable.SILO_S3_PROXY.read() or None,
        endpoint_override=endpoint or None,
        region=_region(bucket, endpoint),
        connect_timeout=5,
        request_timeout=20,
        background_writes=False,  # Or a whole shard waits in memory.
        retry_strategy=fs.AwsStandardS3RetryStrategy(max_attempts=1),
    )


def _region(bucket: str, endpoint: str) -> str:
    """Finds a bucket's region. AWS_REGION names the machine's, which need not be the same."""
    from pyarrow import fs

    given = os.environ.get("AWS_REGION") or os.environ.get("AWS_DEFAULT_REGION")
    if endpoint:
        return given or "us-east-1"
    try:
        return fs.resolve_s3_region(bucket)
    except OSError:
        if given:  # A private network may not let it ask.
            return given
        raise


def _endpoint() -> str:
    return os.environ.get("AWS_ENDPOINT_URL_S3") or os.environ.get("AWS_ENDPOINT_URL") or ""


def _login() -> int:
    return hash(tuple(map(os.environ.get, (*_SECRET_VARIABLES, "AWS_PROFILE", Variable.SILO_ANONYMOUS.name))))


def _retry_seconds() -> float:
    given = Variable.SILO_RETRY_SECONDS.read()
    if given and not re.fullmatch(r"\d+\.?\d*", given):
        raise OptionError(f"SILO_RETRY_SECONDS: expected a number of seconds, got {excerpt(given)}")
    return float(given or _DEFAULT_RETRY_SECONDS)


def _without_secrets(text: str) -> str:
    for name in _SECRET_VARIABLES:
        if len(secret := os.environ.get(name, "")) >= 8:
            text = text.replace(secret, f"${name}")
    return re.sub(r"//[^/\s]*@", "//", " ".join(text.split()))
