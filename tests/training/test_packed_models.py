"""Joined rows have a model's own loss, and packed ones are kept apart or refused."""

import importlib

import numpy as np
import pytest

import silo
from support import needs
from support.reference import SMOLLM
from support.texts import sentences

pytestmark = pytest.mark.torch
APART = ["llama", "gpt2", "gemma3_text", "mistral", "mixtral", "opt", "phi3", "qwen3", "qwen3_moe", "gpt_neox", "olmo2"]
HYBRIDS = ["qwen3_5_text", "qwen3_next", "lfm2", "granitemoehybrid", "nemotron_h", "falcon_h1", "bamba", "jamba"]
OTHERS = ["mamba", "minimax", "olmo_hybrid", "deepseek_v32", "glm_moe_dsa", "bloom", "mpt", "rwkv", "roberta", "bart"]
SMALL = {
    **dict.fromkeys(
        ["hidden_size", "intermediate_size", "moe_intermediate_size", "ffn_dim", "word_embed_proj_dim"], 32
    ),
    **dict.fromkeys(["shared_expert_intermediate_size", "shared_intermediate_size", "decoder_ffn_dim"], 32),
    **dict.fromkeys(["moe_shared_expert_intermediate_size", "attention_hidden_size"], 32),
    **dict.fromkeys(["num_attention_heads", "num_key_value_heads", "decoder_attention_heads", "index_n_heads"], 2),
    **dict.fromkeys(["linear_num_key_heads", "linear_num_value_heads", "num_experts_per_tok"], 2),
    **dict.fromkeys(["num_experts", "num_local_experts", "n_routed_experts", "mamba_n_heads", "mamba_num_heads"], 4),
    **dict.fromkeys(["head_dim", "linear_key_head_dim", "linear_value_head_dim", "mamba_d_head", "mamba_head_dim"], 16),
    **dict.fromkeys(["kv_lora_rank", "q_lora_rank", "qk_rope_head_dim", "qk_nope_head_dim", "v_head_dim"], 16),
    **dict.fromkeys(["mamba_d_state", "ssm_state_size", "mamba_chunk_size", "chunk_size", "index_topk"], 8),
    **dict.fromkeys(["n_group", "topk_group", "n_groups", "mamba_n_groups"], 1),
    "num_hidden_layers": 4,
    "decoder_layers": 2,
    "mamba_d_ssm": 64,
    "index_head_dim": 32,
    "is_decoder": True,
    "pad_token_id": 1,
    "bos_token_id": 0,
    "eos_token_id": 2,
    "initializer_range": 0.2,
    "use_mamba_kernels": False,
}
LAYERS = {
    "lfm2": {"full_attn_idxs": [1]},
    "jamba": {"attn_layer_period": 2, "attn_layer_offset": 1},
    "bamba": {"attn_layer_indices": [1]},
    "granitemoehybrid": {"layer_types": ["mamba", "attention"] * 2},
}


@pytest.fixture(scope="module")
def tiny():
    needs.module("accelerate")
    return importlib.import_module("training.tiny_trainers")


@pytest.fixture(scope="module")
def data(tmp_path_factory):
    return silo.prepare(sentences(4, most=6), tmp_path_factory.mktemp("data"), tokenizer=SMOLLM)


def small_model(tiny, kind, data):
    usual = tiny.transformers.AutoConfig.for_model(kind)
    sizes = {name: value for name, value in SMALL.items() if hasattr(usual, name)}
    sizes = {name: value for name, value in sizes.items() if not isinstance(getattr(type(usual), name, 0), property)}
    config = tiny.transformers.AutoConfig.for_model(kind, vocab_size=data.vocab_size, **sizes | LAYERS.get(kind, {}))
    tiny.torch.manual_seed(0)
    return tiny.transformers.AutoModelForCausalLM.from_config(config).eval()


def train_packed(tiny, model, data, folder):
    arguments = tiny.arguments_for(folder, max_steps=1, learning_rate=0)
    silo.transformers.Trainer(model, arguments, train_dataset=data, collate=silo.Packed(64)).train()


def leak_of(tiny, model, data):
    """Compares each row of a real batch with that row alone. Gives None if the model fails on the batch."""
    (batch,) = silo.Loader(data, batch_size=2, collate=silo.Packed(64))
    rows = [batch.documents[0] == number for number in range(len(data))]
    with tiny.torch.no_grad():
        alone = [model(tiny.torch.tensor(batch["input_ids"][:, own]), use_cache=False).logits[0] for own in rows]
        try:
            packed = model(**batch.to("cpu")).logits[0]
        except (ValueError, TypeError):
            return None
    return max((packed[own] - theirs).abs().max() / theirs.abs().max() for own, theirs in zip(rows, alone, strict=True))


@pytest.mark.parametrize("kind", APART + HYBRIDS + OTHERS)
def test_a_model_keeps_packed_rows_apart_or_is_refused(tiny, data, tmp_path, kind):
    model = small_model(tiny, kind, data)
    leak = leak_of(tiny, model, data)
    if leak is not None and leak < 1e-3:
        train_packed(tiny, model, data, tmp_path)
    else:
        assert kind not in APART
        with pytest.raises(silo.OptionError, match="does not keep packed rows apart"):
            train_packed(tiny, model, data, tmp_path)


@pytest.mark.parametrize("kind", ["mixtral", "bloom"])
def test_half_precision_neither_hides_a_leak_nor_makes_one(tiny, data, tmp_path, kind):
    model = small_model(tiny, kind, data).bfloat16()
    if kind in APART:
        train_packed(tiny, model, data, tmp_path)
    else:
        with pytest.raises(silo.OptionError, match="one row changes the outputs for another"):
            train_packed(tiny, model, data, tmp_path)


def test_learnt_prompts_are_refused_and_lora_is_not(tiny, data, tmp_path):
    peft = needs.module("peft")

    def train(config, **options):
        model = peft.get_peft_model(small_model(tiny, "llama", data), config(task_type="CAUSAL_LM", **options))
        train_packed(tiny, model, data, tmp_path)

    train(peft.LoraConfig, lora_dropout=0.1)
    for config in (peft.PromptTuningConfig, peft.PrefixTuningConfig):
        with pytest.raises(silo.OptionError, match="learnt prompt"):
            train(config, num_virtual_tokens=2)


def test_a_pretrained_models_loss_is_that_of_plain_joining(tiny, prepare):
    texts = needs.shared("data/news/newstest2019.en").read_text().splitlines()[:12]
    tokenizer = needs.module("tokenizers").Tokenizer.from_pretrained(SMOLLM)
    data = prepare(texts, tokenizer=SMOLLM)
    stream = [token for text in texts for token in [*tokenizer.encode(text).ids, data.special_ids["eos"]]]
    model = tiny.transformers.AutoModelForCausalLM.from_pretrained(SMOLLM, dtype="float32").eval()
    joined = tiny.torch.tensor(np.reshape(stream[:256], (2, 128)))
    batch = next(iter(silo.Loader(data, batch_size=2, shuffle=False, collate=silo.Causal(pack=128))))
    with tiny.torch.no_grad():
        assert model(**batch.to("cpu")).loss.item() == pytest.approx(model(joined, labels=joined).loss.item(), rel=1e-6)


def test_a_model_that_requires_its_inputs_is_tried_with_them(tiny, data, tmp_path):
    class Strict(tiny.torch.nn.Module):
        def __init__(self, kind):
            super().__init__()
            self.inner = small_model(tiny, kind, data)

        def forward(self, input_ids, position_ids, labels, use_cache):
            return self.inner(input_ids, position_ids=position_ids, labels=labels, use_cache=use_cache)

    train_packed(tiny, Strict("llama"), data, tmp_path)
    arguments, options = tiny.arguments_for(tmp_path), {"collate": silo.Packed(64)}
    with pytest.raises(silo.OptionError, match="one row changes"):
        silo.transformers.Trainer(Strict("bloom"), arguments, train_dataset=data, loader_options=options).train()
