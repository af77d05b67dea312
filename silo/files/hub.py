"""Files of a Hugging Face repository, through the hub's own client and its cache."""

import glob
import re
from pathlib import Path
from urllib.parse import unquote

from silo.errors import InputError, OptionError

_ADDRESS = re.compile(
    r"(?P<repository>hf://(?:(?P<kind>dataset|space|model)s/)?(?P<name>[\w.-]+/[\w.-]+)"
    r"(?:@(?P<revision>refs/(?:convert|pr)/\w+|[^/]+))?)(?:/(?P<path>.*))?"
)


def is_on_hub(name: str) -> bool:
    return name.startswith("hf://")


def model_file(name: str, filename: str, revision: str | None) -> Path | None:
    """Fetches a model's file, or gives None if there is none. A cached one is used without asking the network."""
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    cached = try_to_load_from_cache(name, filename, revision=revision)
    is_pinned = bool(re.fullmatch(r"[0-9a-f]{40}", revision or ""))
    if cached is not None and not isinstance(cached, str) and is_pinned:
        return None  # A commit that lacked it always will.
    try:
        return Path(cached if isinstance(cached, str) else hf_hub_download(name, filename, revision=revision))
    except Exception as error:
        # A mirror may not say what it is that it lacks. Of a commit that it has served, that can only be the file.
        if _is_absent(error) or (is_pinned and is_not_found(error) and filename != "tokenizer.json"):
            return None
        raise


def is_not_found(error: Exception) -> bool:
    responses = (getattr(each, "response", None) for each in (error, error.__cause__))
    return any(getattr(response, "status_code", None) == 404 for response in responses)


def is_offline() -> bool:
    from huggingface_hub import constants

    return constants.HF_HUB_OFFLINE


def download(address: str) -> tuple[str, str, str]:
    """Fetches a file, a folder or a glob.

    It gives the repository's address, its cached folder, and the path in both.
    """
    if address.startswith("hf://buckets/"):
        raise OptionError(f"{address}: silo cannot read the hub's buckets. Copy the files first, with hf buckets sync.")
    if not (found := _ADDRESS.fullmatch(address)):
        raise OptionError(f"{address}: expected an address such as hf://datasets/OWNER/NAME/data/train-*.parquet")
    from huggingface_hub import hf_hub_download, repo_info, snapshot_download

    name, kind, path = found["name"], found["kind"], found["path"] or ""
    revision = found["revision"] and unquote(found["revision"])
    try:
        if path and not path.endswith("/") and not glob.has_magic(path):
            try:
                file = hf_hub_download(name, path, repo_type=kind, revision=revision)
                return found["repository"], file.removesuffix("/" + path), path
            except Exception as error:
                if not _is_absent(error):
                    raise
        # Without the network the client would give whatever part of the folder is in the cache.
        commit = repo_info(name, repo_type=kind, revision=revision).sha
        wanted = path.replace("**/", "*").rstrip("/")
        patterns = [wanted, f"{wanted}/*"] if wanted else None
        folder = snapshot_download(name, repo_type=kind, revision=commit, allow_patterns=patterns)
        return found["repository"], str(folder), path
    except Exception as error:  # The client lets its HTTP library's errors through.
        raise InputError(f"{address}: could not be downloaded: {explained(error)}") from error


def explained(error: Exception) -> str:
    """Gives the cause and its remedy."""
    from huggingface_hub import errors

    if isinstance(error, errors.GatedRepoError):
        return "the repository is gated. Accept its terms on its page, and log in with `hf auth login` or HF_TOKEN."
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such repository. Check the name; for a private one, log in with `hf auth login`."
    if isinstance(error, errors.RevisionNotFoundError):
        return "the repository has no such revision. Give a branch, a tag or a commit of it."
    cause = (str(error.__cause__ or error).strip().splitlines() or [type(error).__name__])[0]
    return f"{cause.rstrip('.')}. Check the name and the network."


def _is_absent(error: Exception) -> bool:
    from huggingface_hub import errors

    return isinstance(error, errors.EntryNotFoundError) and not isinstance(error, errors.LocalEntryNotFoundError)
