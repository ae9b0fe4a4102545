"""Teach distilgpt2 to rewrite dates, with LoRA, while it stays close to the base model.

The primary is the loss on the answer in "March 4, 1921 is 1921-03-04". The secondary is the KL
divergence from the base model, on text that the base model writes. It sweeps τ through
`PCDTrainer`, and for comparison the KL term's weight in a plain sum, and plots both on held-out
data. It downloads the model (350 MB), and takes a few minutes on two cores.
"""

import argparse
import copy
import datetime
import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch
import transformers
from matplotlib.figure import Figure
from peft import LoraConfig, get_peft_model
from rich.progress import Progress
from torch import Tensor, nn

from pcd.integrations.transformers import PCDTrainer

MODEL = "distilbert/distilgpt2"
STEPS, BATCH, HELD_OUT, TEXT_LENGTH = 24, 4, 32, 12
PCD, SUM = "PCD", "weighted sum"
RUNS = [(PCD, tau) for tau in (0.0, 0.02, 0.1, 0.3)] + [(SUM, w) for w in (0.0, 0.3, 3.0, 30.0)]
#: With dropout, a model would differ from itself.
NO_DROPOUT = {"resid_pdrop": 0.0, "embd_pdrop": 0.0, "attn_pdrop": 0.0}


class StayClose(PCDTrainer):
    kl_weight: float | None = None

    def compute_losses(self, model: nn.Module, inputs: dict[str, Tensor]) -> dict[str, Tensor]:
        task = model(input_ids=inputs["input_ids"], labels=inputs["labels"]).loss
        with torch.no_grad(), self.model.disable_adapter():
            base = self.model(input_ids=inputs["text"]).logits.log_softmax(-1)
        tuned = model(input_ids=inputs["text"]).logits.log_softmax(-1)
        kl = (base.exp() * (base - tuned)).sum(-1).mean()
        if model.training and self.kl_weight is not None:
            return {"sum": task + self.kl_weight * kl}  # PCD of one loss is its plain gradient.
        return {"task": task, "kl": kl}


class Advance(transformers.TrainerCallback):
    def __init__(self, progress: Progress, steps: int) -> None:
        self.progress, self.bar = progress, progress.add_task("Fine-tuning", total=steps)

    def on_step_end(self, *args: Any, **kwargs: Any) -> None:
        self.progress.advance(self.bar)


def load(quick: bool) -> tuple[nn.Module, Callable[[str], list[int]]]:
    """Return the base model and its encoder. The quick one is tiny, untrained and reads bytes."""
    if quick:
        sizes = {"vocab_size": 128, "n_embd": 16, "n_layer": 1, "n_head": 2, "n_positions": 64}
        config = transformers.GPT2Config(
            **sizes, **NO_DROPOUT, bos_token_id=0, eos_token_id=0, initializer_range=0.3
        )
        return transformers.GPT2LMHeadModel(config).eval(), lambda text: list(text.encode())
    model = transformers.AutoModelForCausalLM.from_pretrained(MODEL, **NO_DROPOUT)
    return model, transformers.AutoTokenizer.from_pretrained(MODEL).encode


def make_data(base: Any, encode: Callable[[str], list[int]], count: int) -> list[dict[str, Tensor]]:
    """Return distinct dates, each with a short text that the base model wrote."""
    start = torch.full((count, 1), base.config.bos_token_id)
    texts = base.generate(
        start, do_sample=True, min_length=TEXT_LENGTH, max_length=TEXT_LENGTH, pad_token_id=0
    )
    data = []
    for days, text in zip(random.sample(range(40_000), count), texts, strict=True):
        date = datetime.date(1900, 1, 1) + datetime.timedelta(days)
        question, answer = encode(f"{date:%B} {date.day}, {date.year} is"), encode(f" {date}")
        labels = torch.tensor([-100] * len(question) + answer)
        data.append({"input_ids": torch.tensor(question + answer), "labels": labels, "text": text})
    return data


def collate(samples: list[dict[str, Tensor]]) -> dict[str, Tensor]:
    """Pad on the right, where a causal model needs no mask."""
    return {
        key: nn.utils.rnn.pad_sequence([sample[key] for sample in samples], True, padding)
        for key, padding in (("input_ids", 0), ("labels", -100), ("text", 0))
    }


def fine_tune(
    base: nn.Module, data: list[Any], method: str, knob: float, advance: Advance, folder: str
) -> tuple[float, float]:
    """Return the held-out task loss and KL divergence. `knob` is τ, or the weight in the sum."""
    transformers.set_seed(0)
    lora = LoraConfig(r=8, lora_alpha=16, target_modules=["c_attn", "c_fc"], fan_in_fan_out=True)
    arguments = transformers.TrainingArguments(
        folder,
        per_device_train_batch_size=BATCH,
        per_device_eval_batch_size=HELD_OUT,
        num_train_epochs=1,
        learning_rate=3e-3,
        remove_unused_columns=False,  # The model's `forward` has no argument called "text".
        dataloader_pin_memory=False,
        save_strategy="no",
        report_to=[],
        disable_tqdm=True,
    )
    trainer = StayClose(
        get_peft_model(copy.deepcopy(base), lora),
        arguments,
        collate,
        train_dataset=data[HELD_OUT:],
        eval_dataset=data[:HELD_OUT],
        callbacks=[advance],
        tau=knob if method == PCD else 0.0,
    )
    trainer.kl_weight = knob if method == SUM else None
    trainer.remove_callback(transformers.PrinterCallback)
    trainer.train()
    metrics = trainer.evaluate()
    return metrics["eval_loss/task"], metrics["eval_loss/kl"]


def plot(results: dict[tuple[str, float], tuple[float, float]], file: Path) -> None:
    figure = Figure(figsize=(6.5, 4.5), layout="constrained")
    axes = figure.subplots()
    curves = (PCD, "o-", "τ", (5, 5), "left"), (SUM, "^--", "weight", (-5, -11), "right")
    for method, style, knob_name, shift, side in curves:
        points = {knob: (kl, task) for (m, knob), (task, kl) in results.items() if m == method}
        label = f"{method}, by {knob_name}"
        (line,) = axes.plot(*zip(*points.values(), strict=True), style, label=label)
        for knob, point in points.items():
            place = {"xytext": shift, "textcoords": "offset points", "ha": side}
            axes.annotate(f"{knob:g}", point, color=line.get_color(), **place)
    axes.set(xscale="log", xlabel="KL divergence from the base model (nats a token)")
    axes.set(ylabel="task loss (nats a token)", title="Held-out data; lower left is better")
    axes.margins(0.12)
    axes.legend(frameon=False)
    file.parent.mkdir(parents=True, exist_ok=True)
    figure.savefig(file, dpi=150)


def main(out: Path, quick: bool) -> None:
    transformers.logging.set_verbosity_error()
    transformers.set_seed(0)
    base, encode = load(quick)
    steps = 12 if quick else STEPS
    data = make_data(base, encode, HELD_OUT + steps * BATCH)
    with Progress() as progress, tempfile.TemporaryDirectory() as folder:
        advance = Advance(progress, steps * len(RUNS))
        results = {run: fine_tune(base, data, *run, advance, folder) for run in RUNS}
    held_out = collate(data[:HELD_OUT])
    with torch.no_grad():
        before = float(base(input_ids=held_out["input_ids"], labels=held_out["labels"]).loss)
    print(f"{'':14} {'τ or weight':>11} {'task loss':>10} {'KL':>8}")
    print(f"{'base model':14} {'':11} {before:10.3f} {0:8.4f}")
    for (method, knob), (task, kl) in results.items():
        print(f"{method:14} {knob:11g} {task:10.3f} {kl:8.4f}")
    plot(results, file := out / "lora_stay_close.png")
    print(f"Wrote {file}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--out", type=Path, default=Path("out"), help="the folder for the plot")
    parser.add_argument("--quick", action="store_true", help="a tiny model, and no download")
    main(**vars(parser.parse_args()))
