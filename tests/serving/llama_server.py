"""A real llama.cpp server on loopback, for the tiny Llama model of `tests.tiny`."""

import json
import socket
import subprocess
import time
from contextlib import contextmanager, suppress

import gguf
import httpx
from safetensors.torch import load_file


def write_gguf(model_directory, path):
    config = json.loads((model_directory / "config.json").read_text())
    bpe = json.loads((model_directory / "tokenizer.json").read_text())["model"]
    layer_count, head_count = config["num_hidden_layers"], config["num_attention_heads"]
    tokens_by_id = {token_id: token for token, token_id in bpe["vocab"].items()}
    tokens = [tokens_by_id.get(token_id, f"[unused{token_id}]") for token_id in range(config["vocab_size"])]

    writer = gguf.GGUFWriter(path, "llama")
    writer.add_block_count(layer_count)
    writer.add_context_length(8192)
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(head_count)
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config["rope_parameters"]["rope_theta"])
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre("gpt-2")
    writer.add_token_list(tokens)
    token_types = gguf.TokenType
    writer.add_token_types(
        [token_types.CONTROL if token.startswith("<|") else token_types.NORMAL for token in tokens]
    )
    writer.add_token_merges([" ".join(pair) for pair in bpe["merges"]])
    writer.add_eos_token_id(config["eos_token_id"])

    name_map = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, layer_count)
    for name, weight in load_file(model_directory / "model.safetensors").items():
        if "q_proj" in name or "k_proj" in name:
            # llama.cpp rotates neighbouring rows together; transformers pairs the two halves of a head.
            weight = weight.unflatten(0, (-1, 2, config["head_dim"] // 2)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(name_map.get_name(name, try_suffixes=[".weight"]), weight.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


@contextmanager
def run_llama_server(model_directory, output_directory, api_key):
    write_gguf(model_directory, output_directory / "tiny.gguf")
    with socket.create_server(("127.0.0.1", 0)) as listener:
        port = listener.getsockname()[1]
    precision_options = ["--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off"]
    options = f"--host 127.0.0.1 --port {port} --threads 1 --parallel 2 --alias tiny --api-key {api_key}"
    with (output_directory / "server.log").open("w") as log:
        command = [
            "llama-server",
            "--model",
            output_directory / "tiny.gguf",
            *options.split(),
            *precision_options,
        ]
        process = subprocess.Popen(command, stdout=log, stderr=log)
    try:
        for _ in range(300):
            assert process.poll() is None, (output_directory / "server.log").read_text()
            with suppress(httpx.ConnectError):
                if httpx.get(f"http://127.0.0.1:{port}/health").is_success:
                    break
            time.sleep(0.1)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()
