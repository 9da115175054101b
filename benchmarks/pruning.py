"""What `tokenizer.prune` saves and costs.

    python -m benchmarks.pruning CORPUS_DIR WORK_DIR

The kept text is English news, stories and speeches. Every twentieth document is held out, and Wikipedia is
text of another kind.
"""

import gzip
import statistics
import sys
import time
from itertools import chain
from pathlib import Path

import numpy as np
import torch
from transformers import AutoModelForCausalLM, LlamaConfig, PreTrainedConfig

from adapt import tokenizer
from adapt.embeddings.pruning import write_pruned
from adapt.evaluation.likelihood import bits_and_bytes
from adapt.hub import PinnedHub
from adapt.model.inference import LoadedModel, Setting
from adapt.model.loading import load_config
from tests import real_tokenizers

KEPT = ("eng_onestop", "eng_storyweaver", "eng_state_union")
SCORED_DOCUMENTS, SCORED_CHARACTERS = 32, 1200
TIMED_TOKENS, DISTINCT_PARAMETERS = 15, 110_000_000
LLAMA_1B = LlamaConfig(
    vocab_size=128_256,
    hidden_size=2048,
    intermediate_size=8192,
    num_hidden_layers=16,
    num_attention_heads=32,
    num_key_value_heads=8,
    tie_word_embeddings=True,
)


def lines(corpus: Path, name: str) -> list[str]:
    return gzip.decompress((corpus / f"{name}.txt.gz").read_bytes()).decode().splitlines()


def ids_of(vocabulary: tokenizer.TextTokenizer, texts: list[str]) -> np.ndarray:
    return np.fromiter(chain.from_iterable(vocabulary.encode(texts)), np.int32)


def prune_each_way(
    base: Path,
    settings: tuple[bool | float, ...],
    streams: list[list[str]],
    unseen: dict[str, list[str]],
    work: Path,
) -> dict[str, Path]:
    whole, folders = tokenizer.load(base), {"False": base}
    usage = tokenizer.Usage.of([ids_of(whole, texts) for texts in streams], whole.size)
    unseen_ids = {name: ids_of(whole, texts) for name, texts in unseen.items()}
    for setting in settings:
        folders[str(setting)] = folder = work / f"pruned-{setting}"
        folder.mkdir(parents=True, exist_ok=True)
        unused = tokenizer.unused_tokens(whole, whole.size, [usage], None if setting is True else setting)
        if (base / "config.json").exists():
            kept, _ = write_pruned(base, unused, folder)
        else:
            kept = tokenizer.prune(base, unused, folder)
        gone = (f"{name} {np.isin(ids, kept, invert=True).mean():.2%}" for name, ids in unseen_ids.items())
        print(f"{work.name}, {setting}: {len(kept):,} of {whole.size:,} tokens. Gone from", ", ".join(gone))
    return folders


@torch.no_grad()
def print_speeds(config: PreTrainedConfig, folders: dict[str, Path]) -> None:
    """Decode in fp32 with each vocabulary's LM head in turn. Only shapes count, so no weights are read."""
    with torch.device("meta"):
        model = AutoModelForCausalLM.from_config(config, dtype=torch.float32).eval()
    body = model.num_parameters() - model.lm_head.weight.numel()
    # Layers take turns with the same weights, of which there are still too many for the processor's cache.
    layers = model.model.layers
    distinct = 1 + DISTINCT_PARAMETERS * len(layers) // body
    model.model.layers = torch.nn.ModuleList(layers[number % distinct] for number in range(len(layers)))
    del model.lm_head.weight
    model.to_empty(device="cpu")
    for tensor in (*model.parameters(), *model.buffers()):
        tensor.fill_(0.01)
    head = model.get_input_embeddings().weight
    sizes = {name: tokenizer.load(each).size for name, each in folders.items()}
    times: dict[str, list[float]] = {name: [] for name in sizes}
    for _ in range(TIMED_TOKENS):
        for name, size in sizes.items():
            model.lm_head.weight = torch.nn.Parameter(head[:size])
            began = time.process_time()
            model(torch.tensor([[100]]), use_cache=False)
            times[name].append(time.process_time() - began)
    for name, size in sizes.items():
        parameters, speed = body + size * config.hidden_size, 1 / statistics.median(times[name])
        print(f"{name}: {parameters / 1e6:,.0f}M parameters, {speed:.2f} tokens per second")


def print_losses(folders: dict[str, Path], unseen: dict[str, list[str]]) -> None:
    for name, folder in folders.items():
        loaded = LoadedModel.load(folder, Setting(torch.device("cpu"), "bf16", 0))
        for kind, texts in unseen.items():
            sample = [text[:SCORED_CHARACTERS] for text in texts[:: len(texts) // SCORED_DOCUMENTS]]
            bits, scored = np.sum(bits_and_bytes(loaded, sample, SCORED_CHARACTERS, kind), axis=0)
            print(f"{name}, {kind}: {bits / scored:.4f} bits per byte of {scored:,.0f}")


def main(corpus: Path, work: Path) -> None:
    sources = [lines(corpus, name) for name in KEPT]
    streams = [[text for number, text in enumerate(texts) if number % 20] for texts in sources]
    held_out = [text for texts in sources for text in texts[::20]]
    unseen = {"held out": held_out, "Wikipedia": lines(corpus, "eng_wikipedia_xquad")}

    base = real_tokenizers.llama3(work / "llama3")
    print_speeds(LLAMA_1B, prune_each_way(base, (0.2, True, 0.5), streams, unseen, work / "llama3"))
    base = PinnedHub().fetch_model("HuggingFaceTB/SmolLM2-135M", weights=True)
    folders = prune_each_way(base, (True, 0.5), streams, unseen, work / "smollm2")
    print_speeds(load_config(base), folders)
    print_losses(folders, unseen)


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
