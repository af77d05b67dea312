"""Finds a tokenizer's files from a hub name, a file, a folder or a live object."""

import contextlib
import json
import os
import re
import shlex
from collections.abc import Callable
from typing import Any, NamedTuple

import msgspec

from silo.errors import OptionError, TokenizerError
from silo.files import hub
from silo.files.paths import Folder, path_at
from silo.phrases import excerpt, flag

_HUB_NAME = re.compile(r"\w[\w.-]*(/\w[\w.-]*)?")
_SETTINGS, _OLD_SETTINGS = "tokenizer_config.json", "special_tokens_map.json"
_OBJECT_SETTINGS = ("model_max_length", "truncation_side", "chat_template", "src_lang", "tgt_lang")
_TEMPLATE_FILES = {"default": "chat_template.jinja", "tool_use": "additional_chat_templates/tool_use.jinja"}
_OLDER_FILES = (".model", ".spm", ".txt", "vocab.json")


class Located(NamedTuple):
    name: str
    """The tokenizer's name, as messages show it."""
    content: bytes
    """The bytes of tokenizer.json."""
    settings: dict[str, Any]
    """The settings that are kept beside tokenizer.json, as in tokenizer_config.json."""
    commit: str | None = None
    beside: Callable[[str], Folder | None] = lambda name: None
    """Finds another of the tokenizer's files by its name, or gives None."""

    def chat_templates(self) -> dict[str, str]:
        """Reads the chat templates, by name. Template files are preferred to a template in the settings."""
        try:
            files = {name: self.beside(file) for name, file in _TEMPLATE_FILES.items()}
            if found := {
                name: file.read_bytes().decode().replace("\r\n", "\n") for name, file in files.items() if file
            }:
                return found
            given = self.settings.get("chat_template") or {}
            if not given and (file := self.beside("chat_template.json")):
                given = _settings(file).get("chat_template") or {}
            named = {each["name"]: each["template"] for each in given} if isinstance(given, list) else given
            return msgspec.convert({"default": given} if isinstance(given, str) else named, dict[str, str])
        except Exception as error:  # The hub's client lets its HTTP library's errors through.
            problem = f"{self.name}: its chat template could not be read ({type(error).__name__}: {error})"
            raise TokenizerError(f"{problem}. Try again, or pass a file with {flag('template')}.") from error


def locate_tokenizer(source: object, revision: str | None = None) -> Located:
    name = str(os.fspath(source)) if isinstance(source, str | os.PathLike) else None
    try:
        if name is not None and not (path := path_at(name)).exists() and not path.is_dir():
            if not _HUB_NAME.fullmatch(name) or name.endswith(".json"):
                raise TokenizerError(f"{name}: no such file or folder. Give a hub name, tokenizer.json or its folder.")
            return _from_hub(name, revision)
        if revision is not None:
            raise OptionError(f"{flag('revision')} needs a hub name in {flag('tokenizer')}. Give one, or leave it out.")
        return _from_object(source) if name is None else _from_path(name, path)
    except OSError as error:
        raise TokenizerError(f"cannot read the tokenizer {name}: {error.strerror}") from error


def _from_path(name: str, path: Folder) -> Located:
    if not path.is_file() and path.is_dir() and not (path := path / "tokenizer.json").is_file():
        raise TokenizerError(f"{name}: expected a tokenizer.json in this folder, found none. {_how_to_convert(name)}")
    if path.name.endswith(_OLDER_FILES) and not (path.name.endswith(".txt") and path.read_bytes().lstrip()[:1] == b"{"):
        problem = "expected a tokenizer.json, got a vocabulary or a SentencePiece model"
        remedy = f"Put it in a folder with its model's config.json. {_how_to_convert(str(path.parent))}"
        raise TokenizerError(f"{name}: {problem}. {remedy}")
    if path.name != "tokenizer.json":
        return Located(name, path.read_bytes(), {})

    def other_file(file: str) -> Folder | None:
        return found if (found := path.parent / file).is_file() else None

    settings = _joined(_settings(other_file(_SETTINGS)), _settings(other_file(_OLD_SETTINGS)))
    return Located(name, path.read_bytes(), settings, beside=other_file)


def _joined(settings: dict[str, Any], old: dict[str, Any]) -> dict[str, Any]:
    """Merges the settings with the older special_tokens_map.json.

    As in transformers, the older file wins unless the settings list their added tokens.
    """
    files = (old, settings) if "added_tokens_decoder" in settings else (settings, old)
    return {key: value for file in files for key, value in file.items() if value}


def _how_to_convert(name: str) -> str:
    program = (
        f'import transformers as t; t.AutoTokenizer.from_pretrained({json.dumps(name)}).save_pretrained("tokenizer")'
    )
    return (
        f"Write one with: pip install transformers sentencepiece protobuf && python -c {shlex.quote(program)}. "
        f"Then pass {flag('tokenizer', 'tokenizer')}."
    )


def _is_a_model(name: str, revision: str | None) -> bool:
    """Tells whether a repository has a model. A mirror answers alike for a repository and for a file that it lacks."""
    with contextlib.suppress(Exception):  # The client lets its HTTP library's errors through.
        return hub.model_file(name, "config.json", revision) is not None
    return False


def _from_hub(name: str, revision: str | None) -> Located:
    try:
        file = hub.model_file(name, "tokenizer.json", revision)
    except Exception as error:  # The client lets its HTTP library's errors through.
        if hub.is_not_found(error) and _is_a_model(name, revision):
            raise TokenizerError(f"{name}: this repository has no tokenizer.json. {_how_to_convert(name)}") from error
        raise TokenizerError(
            f"{name} is not a file or folder, is not in the Hugging Face cache, and its tokenizer.json could not be "
            f"downloaded: {hub.explained(error)} The path of a tokenizer.json will do too."
        ) from error
    if file is None:
        raise TokenizerError(f"{name}: this repository has no tokenizer.json. {_how_to_convert(name)}")
    try:
        settings = hub.model_file(name, _SETTINGS, commit := file.parent.name)
    except Exception as error:
        raise TokenizerError(
            f"{name}: its tokenizer_config.json, which names the special tokens, could not be downloaded: "
            f"{hub.explained(error)} To do without it, pass {flag('tokenizer', str(file))}, and name them with "
            f"{flag('special')}."
        ) from error
    known = _settings(settings)

    def other_file(other: str) -> Folder | None:
        try:
            return hub.model_file(name, other, commit)
        except Exception:
            # Offline, the cache is all that there is, as it is for transformers.
            if hub.is_offline() and (known.get("chat_template") or other != _TEMPLATE_FILES["default"]):
                return None
            raise

    if known.get("eos_token") and "added_tokens_decoder" not in known:
        try:
            known = _joined(known, _settings(other_file(_OLD_SETTINGS)))
        except Exception as error:
            problem = f"{name}: its {_OLD_SETTINGS}, which may name other special tokens, could not be downloaded"
            raise TokenizerError(
                f"{problem}: {hub.explained(error)} To do without it, set HF_HUB_OFFLINE=1."
            ) from error
    return Located(name, file.read_bytes(), known, commit, other_file)


def _from_object(tokenizer: Any) -> Located:
    backend = getattr(tokenizer, "backend_tokenizer", tokenizer)
    if not hasattr(backend, "to_str"):
        raise TokenizerError(
            "tokenizer: expected a hub name, a path, a tokenizers.Tokenizer or a fast transformers tokenizer, "
            f"got {excerpt(tokenizer)}"
        )
    settings = dict(getattr(tokenizer, "special_tokens_map", {}))
    settings |= {name: getattr(tokenizer, name, None) for name in _OBJECT_SETTINGS}
    return Located(getattr(tokenizer, "name_or_path", "") or "<tokenizer>", backend.to_str().encode(), settings)


def _settings(path: Folder | None) -> dict[str, Any]:
    if path is None:
        return {}
    # These files may hold Infinity, which msgspec refuses.
    try:
        return msgspec.convert(json.loads(path.read_bytes()), dict[str, Any])
    except ValueError as error:
        raise TokenizerError(f"{path}: expected a JSON object ({error}). Mend or remove the file.") from error
