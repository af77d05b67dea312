"""Reads the special tokens that a tokenizer puts around one text or a pair."""

from silo.encode.config import Step
from silo.errors import TokenizerError
from silo.schema import FramePiece, Template


def read_templates(name: str, processors: list[Step]) -> tuple[Template, Template]:
    """Gives the templates for one text and for a pair."""
    first, second = FramePiece(side=0), FramePiece(side=1, type_id=1)
    match [step for step in processors if step.get("type") != "ByteLevel"]:
        case []:
            return Template((first,)), Template((first, second))
        case [{"type": "BertProcessing", "cls": [_, start], "sep": [_, end]}]:
            single = (FramePiece((start,)), first, FramePiece((end,)))
            return Template(single), Template((*single, second, FramePiece((end,), type_id=1)))
        case [{"type": "RobertaProcessing", "cls": [_, start], "sep": [_, end]}]:
            single = (FramePiece((start,)), first, FramePiece((end,)))
            return Template(single), Template((*single, FramePiece((end,)), FramePiece(side=1), FramePiece((end,))))
        case [{"type": "TemplateProcessing", "single": one, "pair": two} as step]:
            tokens = step.get("special_tokens", {})
            return _listed(one, tokens), _listed(two, tokens)
        case unknown:
            kinds = ", ".join(str(step.get("type")) for step in unknown)
            raise TokenizerError(f"{name}: its post-processor ({kinds}) is not supported. Use one TemplateProcessing.")


def _listed(items: list[Step], tokens: dict[str, Step]) -> Template:
    pieces = []
    for item in items:
        if "seq" in item or "ids" in item:  # As tokenizers 1.0 saves it.
            side = "AB".index(item["seq"]) if "seq" in item else None
            pieces.append(FramePiece(tuple(item.get("ids", ())), side, item.get("type_id") or 0))
        elif text := item.get("Sequence"):
            pieces.append(FramePiece(side="AB".index(text["id"]), type_id=text["type_id"]))
        else:
            special = item["SpecialToken"]
            pieces.append(FramePiece(tuple(tokens[special["id"]]["ids"]), type_id=special["type_id"]))
    return Template(tuple(pieces))
