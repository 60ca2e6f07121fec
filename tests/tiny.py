"""Tiny random models with a real tokenizer and chat template, built offline."""

import torch
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, trainers
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedTokenizerFast, Qwen3_5TextConfig

# Like Qwen's: thinking is on unless disabled, and only the last assistant turn keeps its think block.
CHAT_TEMPLATE = (
    "{% for m in messages %}<|im_start|>{{ m.role }}\n"
    "{{ m.content if loop.last else m.content.split('</think>')[-1] }}<|im_end|>\n{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n<think>\n"
    "{% if enable_thinking is defined and not enable_thinking %}\n</think>\n\n{% endif %}{% endif %}"
)
TRAINING_TEXT = """Page: Action: search[ click[ buy now] Thought: Prediction: Reason: Task: Instruction: Results price
Find me with color: and size: lower than dollars You chose the a of to page opens back next Invalid action."""


def write_tokenizer(model_directory):
    bpe_tokenizer = Tokenizer(models.BPE())
    bpe_tokenizer.pre_tokenizer, bpe_tokenizer.decoder = (
        pre_tokenizers.ByteLevel(add_prefix_space=False),
        decoders.ByteLevel(),
    )
    trainer = trainers.BpeTrainer(
        vocab_size=384,
        special_tokens=["<|endoftext|>", "<|im_start|>", "<|im_end|>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
        show_progress=False,
    )
    bpe_tokenizer.train_from_iterator([TRAINING_TEXT] * 4, trainer)
    tokenizer = PreTrainedTokenizerFast(
        tokenizer_object=bpe_tokenizer, eos_token="<|endoftext|>", chat_template=CHAT_TEMPLATE
    )
    tokenizer.save_pretrained(model_directory)


def write_model(model_directory, architecture="llama"):
    """Weights are bfloat16, as in real checkpoints, and large, so that attention leaks change the output."""
    dimensions = dict(
        vocab_size=384, hidden_size=64, intermediate_size=128, initializer_range=0.1, eos_token_id=0
    )
    if architecture == "llama":
        config = LlamaConfig(num_hidden_layers=2, num_attention_heads=4, num_key_value_heads=2, **dimensions)
    else:
        config = Qwen3_5TextConfig(
            num_hidden_layers=3,
            layer_types=["linear_attention", "full_attention", "linear_attention"],
            num_attention_heads=2,
            num_key_value_heads=1,
            head_dim=32,
            linear_num_key_heads=2,
            linear_num_value_heads=4,
            linear_key_head_dim=16,
            linear_value_head_dim=16,
            **dimensions,
        )
    torch.manual_seed(0)
    hf_model = AutoModelForCausalLM.from_config(config, dtype=torch.bfloat16)
    for name, parameter in hf_model.named_parameters():
        if name.endswith("A_log"):
            parameter.data.fill_(-4)
    hf_model.save_pretrained(model_directory)
    write_tokenizer(model_directory)
    return model_directory
