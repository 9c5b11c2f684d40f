"""poet-writer's search and training step against transformers', on the default English model and made-up products."""

import json
import random
import shutil
import subprocess
from collections.abc import Iterator
from functools import partial
from importlib.util import find_spec
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np
import torch

from benchmarks.timing import Job, Options, Row, Unavailable, median_seconds, row
from poet.inference.writer import MAX_BEAMS, ROWS_AT_ONCE
from poet.models.language_model import LanguageModel
from poet.models.prompts import writer_prompt
from poet.models.registry import DEFAULT_WRITERS
from poet.settings import Search
from poet.text.aspects import Aspect
from poet.training.data import shuffled_batches
from poet.training.distributed import ProcessGroup
from poet.training.fine_tuning import Adapters, Pair, ReplyBatch, lora_config
from poet.training.objectives import Objective
from poet.training.optimizer import Optimizer
from poet.utils.devices import precision_dtype, select_device
from poet.utils.hub import find_writer

PROMPTS = ROWS_AT_ONCE // MAX_BEAMS  # one of the captioner's batches
MAX_TOKENS = 48
EXAMPLES = 32
# poet-writer's defaults.
BATCH_SIZE = 4
RANK = 16
LR = 1e-3
IGNORED = -100  # transformers' label for a token without a loss

ASPECTS = {
    "type": ("Dress", "Cardigan", "Blouse", "Jacket", "Jumpsuit", "Hooded top"),
    "colour": ("Black", "Dark Blue", "Off White", "Light Pink", "Greenish Khaki"),
    "pattern": ("Solid", "Stripe", "All over pattern", "Melange"),
    "material": ("cotton jersey", "woven viscose", "a fine wool knit", "washed linen"),
    "section": ("Womens Everyday Collection", "Young Girl", "Mama", "Contemporary Smart"),
}
DETAILS = (
    "long sleeves",
    "a V-neck",
    "buttons down the front",
    "dropped shoulders",
    "a concealed zip at the back",
    "ribbing at the cuffs and hem",
    "a detachable tie belt at the waist",
    "patch pockets",
)
REMARKS = (
    "Unlined.",
    "The relaxed fit leaves room for a layer underneath.",
    "Made partly from recycled fibres.",
    "It keeps its shape wash after wash, and is as easy to wear at work as at the weekend.",
)


def made_up_pairs(count: int) -> list[Pair]:
    """Return prompts with their descriptions, whose lengths vary as a clothes shop's do."""
    rng = random.Random(0)
    pairs = []
    for _ in range(count):
        values = {key: rng.choice(choices) for key, choices in ASPECTS.items()}
        details = rng.sample(DETAILS, rng.randint(2, 6))
        opening = f"{values['type']} in {values['material']} with {', '.join(details[1:])} and {details[0]}."
        example, reply = (" ".join([opening, *rng.sample(REMARKS, rng.randint(0, 2))]) for _ in range(2))
        prompt = writer_prompt([Aspect(*pair) for pair in values.items()], details, [example], "en")
        pairs.append(Pair(prompt, reply, len(prompt)))
    return pairs


def load_model(precision: str) -> LanguageModel:
    """Both sides get the same precision."""
    device = select_device()
    dtype = precision_dtype(device, precision)
    return LanguageModel(find_writer(DEFAULT_WRITERS["en"].name), device, dtype)


def our_search(model: LanguageModel, prompts: list[str], beams: int, tokens: int) -> object:
    """No text may end, so that every side writes as many tokens."""
    return model.generate(prompts, [lambda _, finished: not finished] * len(prompts), tokens, Search(beams=beams))


def transformers_search(model: LanguageModel, prompts: list[str], beams: int, tokens: int) -> object:
    inputs = model.tokenizer(prompts, padding=True, padding_side="left", return_tensors="pt").to(model.network.device)
    ids = model.network.generate(**inputs, num_beams=beams, min_new_tokens=tokens, max_new_tokens=tokens)
    return model.tokenizer.batch_decode(ids[:, -tokens:])


def captions(options: Options) -> Iterator[Row]:
    model = load_model(options.precision)
    prompts = [pair.prompt for pair in made_up_pairs(PROMPTS)]
    searches = [partial(search, model) for search in (our_search, transformers_search)]
    for search in searches:
        search(prompts[:2], MAX_BEAMS, 2)
    ours, baseline = median_seconds(*(partial(search, prompts, MAX_BEAMS, MAX_TOKENS) for search in searches), rounds=1)
    yield row("writer-captions", PROMPTS / ours, PROMPTS / baseline, "captions/s")


def llama_cpp(options: Options) -> Iterator[Row]:
    """Time a greedy search, as llama.cpp has no beams. Its own benchmark reads random prompts of our mean length."""
    if not (shutil.which("llama-batched-bench") and find_spec("gguf")):
        raise Unavailable("it needs llama.cpp's llama-batched-bench on the PATH, and: pip install gguf")
    model = load_model(options.precision)
    prompts = [pair.prompt for pair in made_up_pairs(PROMPTS)]
    length = sum(len(model.encode(prompt)) for prompt in prompts) // PROMPTS
    sizes = {"-npp": length, "-ntg": MAX_TOKENS, "-npl": PROMPTS, "-t": torch.get_num_threads()}
    sizes["-c"] = PROMPTS * (length + MAX_TOKENS)
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.gguf"
        write_gguf(model.network, path)
        command = ["llama-batched-bench", "-m", str(path), "--output-format", "jsonl"]
        command += [str(word) for option in sizes.items() for word in option]
        report = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    our_search(model, prompts[:2], 1, 2)
    (ours,) = median_seconds(partial(our_search, model, prompts, 1, MAX_TOKENS), rounds=1)
    yield row("writer-llama-cpp", PROMPTS / ours, PROMPTS / json.loads(report)["t"], "captions/s")


def write_gguf(network: Any, path: Path) -> None:
    """Write a Llama's weights in float16, as Poet stores them. It is only for timing, so it has no tokenizer."""
    import gguf

    config = network.config
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_tokenizer_model("none")
    writer.add_vocab_size(config.vocab_size)
    writer.add_context_length(config.max_position_embeddings)
    writer.add_block_count(config.num_hidden_layers)
    writer.add_embedding_length(config.hidden_size)
    writer.add_feed_forward_length(config.intermediate_size)
    writer.add_head_count(config.num_attention_heads)
    writer.add_head_count_kv(config.num_key_value_heads)
    writer.add_layer_norm_rms_eps(config.rms_norm_eps)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config.num_hidden_layers)
    for name, weight in network.named_parameters():
        stored = weight.detach().to("cpu", torch.float16 if weight.dim() > 1 else torch.float32)
        writer.add_tensor(names.get_name(name, try_suffixes=[".weight"]), stored.numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()


def our_epoch(pairs: list[Pair], precision: str) -> Job:
    model = load_model(precision)
    adapters: Any = Adapters(model.network, RANK, None)
    optimizer = Optimizer(adapters, 0, 0, precision, ProcessGroup())
    objective = Objective("loss", list(adapters.parameters()), adapters.reply_loss)
    optimizer.prepare(objective)
    lengths = np.array([pair.prompt_length + len(pair.reply) for pair in pairs])

    def epoch() -> None:
        for indices in shuffled_batches(np.arange(len(pairs)), lengths, BATCH_SIZE, seed=0, epoch=0):
            prompts, replies, _ = zip(*(pairs[index] for index in indices), strict=True)
            batch: Any = ReplyBatch(*model.training_inputs(prompts, replies))
            optimizer.step(objective, batch, LR, sum(batch.reply_lengths)).tolist()

    return epoch


def trainer_epoch(pairs: list[Pair], precision: str, folder: str) -> Job:
    """The Trainer keeps its defaults, which draw each batch at random."""
    from peft import get_peft_model
    from transformers import DataCollatorForSeq2Seq, PrinterCallback, Trainer, TrainingArguments

    model = load_model(precision)
    examples: Any = []
    for pair in pairs:
        inputs, (reply_length,) = model.training_inputs([pair.prompt], [pair.reply])
        (ids,) = inputs["input_ids"].tolist()
        examples.append({"input_ids": ids, "labels": [IGNORED] * (len(ids) - reply_length) + ids[-reply_length:]})
    arguments = TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH_SIZE,
        num_train_epochs=1,
        learning_rate=LR,
        bf16=model.network.dtype == torch.bfloat16,
        use_cpu=model.network.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    adapted = get_peft_model(model.network, lora_config(RANK))
    trainer = Trainer(adapted, arguments, DataCollatorForSeq2Seq(model.tokenizer), examples)
    trainer.remove_callback(PrinterCallback)
    return trainer.train


def train(options: Options) -> Iterator[Row]:
    pairs = made_up_pairs(EXAMPLES)
    with TemporaryDirectory() as folder:
        jobs = our_epoch(pairs, options.precision), trainer_epoch(pairs, options.precision, folder)
        ours, baseline = median_seconds(*jobs, rounds=1)
    yield row("writer-train", EXAMPLES / ours, EXAMPLES / baseline, "examples/s")
