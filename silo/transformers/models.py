"""What can be told of a model from its class and its configuration."""

import inspect
from typing import Any


def bare(model: Any) -> Any:
    """Gives the model inside an adapter."""
    return model.get_base_model() if hasattr(model, "get_base_model") else model


def setting(model: Any, name: str) -> Any:
    """Gives a setting of the model's configuration, or None. It looks in a multimodal model's text part too."""
    config: Any = getattr(model, "config", None)
    if (own := getattr(config, name, None)) is None and hasattr(config, "get_text_config"):
        return getattr(config.get_text_config(), name, None)
    return own


def is_a(model: Any, ending: str) -> bool:
    """Tells whether its class, or one that it is made from, has a name that ends so."""
    return any(kind.__name__.endswith(ending) for kind in type(bare(model)).__mro__)


def is_causal(model: Any) -> bool:
    return hasattr(model, "can_generate") and model.can_generate() and not setting(model, "is_encoder_decoder")


def parameters(model: Any) -> list[str]:
    return list(inspect.signature(bare(model).forward).parameters)


def requires(model: Any, name: str) -> bool:
    parameter = inspect.signature(bare(model).forward).parameters.get(name)
    return parameter is not None and parameter.default is parameter.empty


def takes_any_keyword(model: Any) -> bool:
    return any(each.kind is each.VAR_KEYWORD for each in inspect.signature(bare(model).forward).parameters.values())


def takes_type_ids(model: Any) -> bool:
    return bool(setting(model, "type_vocab_size")) or ("token_type_ids" in parameters(model) and not is_causal(model))


def embedding_count(model: Any) -> int | None:
    try:
        return model.get_input_embeddings().num_embeddings
    except (AttributeError, NotImplementedError):
        return None


def most_ids(model: Any) -> int | None:
    """Gives the length of the longest sequence that it takes, if it is one of transformers' own and has a limit."""
    limit = setting(model, "max_position_embeddings")
    has_only_relative_positions = setting(model, "position_biased_input") is False
    if not type(bare(model)).__module__.startswith("transformers") or has_only_relative_positions:
        return None
    if not isinstance(limit, int) or limit <= 0:
        return None
    if (rope := setting(model, "rope_parameters")) and rope.get("factor"):
        return max(limit, int(rope["factor"] * rope.get("original_max_position_embeddings", limit)))
    # RoBERTa and its kin count positions from after their pad id.
    positions = getattr(getattr(bare(model).base_model, "embeddings", None), "position_embeddings", None)
    return limit if getattr(positions, "padding_idx", None) is None else limit - positions.padding_idx - 1  # type: ignore[union-attr]
