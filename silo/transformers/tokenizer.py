"""The tokenizer that a dataset was prepared with, as transformers saves one beside a model."""

from typing import Any

import transformers

from silo.dataset.decoder import Decoder
from silo.dataset.view import View


def tokenizer_of(view: View, takes_type_ids: bool) -> Any:
    column = view.schema.names("ids", "id_lists")[0]
    decoder, facts = Decoder(view, column), view.tokenizer(column)
    roles = {role: number for role, number in facts.special_ids.items() if number is not None}
    settings: dict[str, Any] = {f"{role}_token": decoder.pieces([number])[0] for role, number in roles.items()}
    types = ["token_type_ids"] if takes_type_ids and facts.pair.has_types else []
    settings["model_input_names"] = ["input_ids", *types, "attention_mask"]
    if chat := view.manifest.provenance.recipe.chat:
        settings["chat_template"] = chat.templates.get("default") if len(chat.templates) < 2 else chat.templates
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=decoder.tokenizer,
        model_max_length=facts.model_max_length,
        truncation_side="left" if facts.keeps_end else "right",
        **settings,
    )
