"""A BERT small enough to train in seconds. For real work use `from_pretrained`."""

from pathlib import Path

from transformers import BertConfig

HERE = Path(__file__).parent
TOKENIZER = "google-bert/bert-base-uncased"


def tiny_config(data, **options):
    """In place of a pretrained model's config. `data.check` refuses data that the model could not take."""
    sizes = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "intermediate_size": 64}
    config = BertConfig(vocab_size=data.vocab_size, **sizes, **options)
    data.check(vocab_size=config.vocab_size, max_length=config.max_position_embeddings)
    return config
