"""Two steps of litgpt's own `finetune_lora`, with no weights and on samples of the full length."""

import argparse
import dataclasses
import json
import os
import sys
import tempfile
from pathlib import Path

import torch
import yaml
from litgpt import Config
from litgpt.args import EvalArgs, TrainArgs
from litgpt.data import JSON
from litgpt.finetune import lora
from tokenizers import Tokenizer, models, pre_tokenizers

TOKENS = 512
TARGETS = "query", "key", "value", "projection", "mlp", "head"


def write_checkpoint(folder: Path, name: str) -> None:
    config = Config.from_name(name)
    (folder / "model_config.yaml").write_text(yaml.dump(dataclasses.asdict(config)))
    torch.save({}, folder / "lit_model.pth")  # litgpt leaves missing weights as it made them
    tokenizer = Tokenizer(models.WordLevel({"word": 0, "end": 1}, unk_token="word"))
    tokenizer.pre_tokenizer = pre_tokenizers.Whitespace()
    tokenizer.save(str(folder / "tokenizer.json"))
    (folder / "tokenizer_config.json").write_text('{"eos_token": "end", "tokenizer_class": ""}')


def allow_old_bitsandbytes() -> None:
    """Release 0.42 has no build for CUDA 12.4, and fails to import beside Triton 3.2."""
    os.environ.setdefault("BNB_CUDA_VERSION", "121")
    sys.modules["triton"] = None


def stop_before_saving(*_: object) -> None:
    """litgpt has printed its own figure by now, and merging the adapters would take minutes."""
    print(f"max_allocated={torch.cuda.max_memory_allocated()}")
    raise SystemExit


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--lora-r", type=int, required=True)
    parser.add_argument("--targets", choices=["query-value", "all"], required=True)
    parser.add_argument("--quantize")
    args = parser.parse_args()

    allow_old_bitsandbytes()
    lora.save_lora_checkpoint = stop_before_saving
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        write_checkpoint(folder, args.model)
        samples = [{"instruction": "word", "output": "word " * TOKENS}] * 5 * args.batch
        (folder / "samples.json").write_text(json.dumps(samples))
        lora.setup(
            folder,
            out_dir=folder / "out",
            precision="bf16-true",
            quantize=args.quantize,
            lora_r=args.lora_r,
            **{f"lora_{each}": args.targets == "all" or each in args.targets for each in TARGETS},
            data=JSON(folder / "samples.json", val_split_fraction=0.2, num_workers=0),
            train=TrainArgs(
                max_steps=2,
                global_batch_size=2 * args.batch,
                micro_batch_size=args.batch,
                lr_warmup_steps=1,
                epochs=1,
                max_seq_length=TOKENS,
            ),
            eval=EvalArgs(max_new_tokens=100, final_validation=False),
        )


if __name__ == "__main__":
    main()
