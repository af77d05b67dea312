"""The tokenizer that a dataset was prepared with, and the special tokens that a model must share with it."""

from collections import Counter
from types import SimpleNamespace
from typing import Any

import transformers
from transformers.trainer_utils import align_special_tokens

from silo.dataset.decoder import Decoder
from silo.dataset.documents import IDS_OF_AN_ENDING
from silo.dataset.view import View
from silo.transformers import models

_SAMPLE_ROWS = 200


def tokenizer_of(view: View, model: Any) -> Any:
    """Builds the data's tokenizer as transformers saves one beside a model."""
    column = view.schema.names("ids", "id_lists")[0]
    decoder, facts, chat = Decoder(view, column), view.tokenizer(column), view.manifest.provenance.recipe.chat
    roles = {f"{role}_token": number for role, number in facts.special_ids.items() if number is not None}
    if chat:  # A token that only stands in for a role would be written by a template that asks for that role.
        roles = {role: number for role, number in roles.items() if role in chat.tokens}
    settings: dict[str, Any] = {role: decoder.pieces([number])[0] for role, number in roles.items()}
    types = ["token_type_ids"] if models.takes_type_ids(model) and facts.pair.has_types else []
    settings["model_input_names"] = ["input_ids", *types, "attention_mask"]
    if chat:
        settings["chat_template"] = chat.templates.get("default") if len(chat.templates) < 2 else chat.templates
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=decoder.tokenizer,
        model_max_length=facts.model_max_length,
        truncation_side="left" if facts.keeps_end else "right",
        **settings,
    )


def pools_by_padding(model: Any) -> bool:
    """Tells whether the model is a sequence classifier, which may pool by its pad id.

    A decoder that classifies takes the last token that is not its pad id, whatever the mask says.
    """
    return models.is_a(model, "ForSequenceClassification")


def pad_id(view: View) -> int | None:
    ids = view.manifest.tokenizers[0].special_ids
    return ids["eos"] if ids["pad"] is None else ids["pad"]


def align_padding(model: Any, pad: int | None) -> None:
    if pools_by_padding(model):
        _align(model, pad=pad)


def align_stopping(model: Any, view: View) -> None:
    """Makes `generate` stop at the tokens that end the data's texts and answers, beside those that it stops at."""
    if models.is_causal(model):
        for token in (view.manifest.tokenizers[0].special_ids["eos"], _end_of_answers(view)):
            _align(model, eos=token)


def _align(model: Any, eos: int | None = None, pad: int | None = None) -> None:
    align_special_tokens(model, SimpleNamespace(eos_token_id=eos, bos_token_id=None, pad_token_id=pad))


def _end_of_answers(view: View) -> int | None:
    """Finds the special token with which most chats' trained tokens end. It need not be the tokenizer's eos."""
    if not (mask := view.schema.mask_of(column := view.columns[0])):
        return None
    specials, found = set(view.tokenizer(column).control_ids), Counter[int]()
    for row in map(view.row, range(min(len(view), _SAMPLE_ROWS))):
        ending = row[column][row[mask] > 0][-IDS_OF_AN_ENDING:].tolist()
        found.update([token for token in ending if token in specials][-1:])
    return found.most_common(1)[0][0] if found else None
