"""Four float32 training steps of a CNN or a small transformer, as xMem measured them."""

import argparse

import torch
from torch.nn import functional

STEPS = 4
IGNORED_LABEL = -100


def make_optimizer(name: str, model: torch.nn.Module) -> torch.optim.Optimizer:
    return getattr(torch.optim, name)(model.parameters(), lr=0.001)


def train_cnn(args: argparse.Namespace) -> None:
    # Imported here because each library takes seconds to load and a run needs only one.
    from torchvision.models import get_model

    model = get_model(args.model, num_classes=args.num_classes).cuda().train()
    optimizer = make_optimizer(args.optimizer, model)
    host_images = torch.zeros(args.batch, *args.shape)
    host_labels = torch.randint(args.num_classes, (args.batch,))
    for _step in range(STEPS):
        images, labels = host_images, host_labels  # as a loader would, this frees the last batch
        if args.zero_grad == "before_forward":
            optimizer.zero_grad()
        images, labels = images.cuda(), labels.cuda()
        logits = model(images)
        loss = functional.cross_entropy(logits, labels)
        if args.zero_grad == "before_backward":
            optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        _predictions = logits.max(dim=1)
        if args.zero_grad == "after_step":
            optimizer.zero_grad()


def padded_lines(count: int, tokens: int, vocabulary: int) -> dict[str, torch.Tensor]:
    """Lines of mixed lengths: a mask with no padding would let the model drop it."""
    lengths = torch.linspace(tokens, 1, count).long()
    mask = torch.arange(tokens) < lengths[:, None]
    ids = torch.randint(vocabulary, (count, tokens))
    labels = ids.masked_fill(~mask, IGNORED_LABEL)
    return {"input_ids": ids, "attention_mask": mask.long(), "labels": labels}


def train_transformer(args: argparse.Namespace) -> None:
    import hub_models
    from transformers import AutoModelForCausalLM, AutoModelForSeq2SeqLM

    if args.task == "seq2seq-lm":
        # These runs date from transformers 4, where T5 had no other attention.
        model = hub_models.build(AutoModelForSeq2SeqLM, args.model, attn_implementation="eager")
    else:
        model = hub_models.build(AutoModelForCausalLM, args.model)
    model.cuda().train()
    optimizer = make_optimizer(args.optimizer, model)
    lines = padded_lines(args.batch, args.shape[0], model.config.vocab_size)
    for _step in range(STEPS):
        batch = lines  # as a loader would, this frees the last batch
        if args.zero_grad == "before_forward":
            optimizer.zero_grad()
        batch = {name: tensor.cuda() for name, tensor in batch.items()}
        output = model(**batch)
        if args.zero_grad == "before_backward":
            optimizer.zero_grad()
        loss = output.loss
        loss.backward()
        optimizer.step()
        if args.zero_grad == "after_step":
            optimizer.zero_grad()


def main() -> None:
    tasks = ["image-classification", "causal-lm", "seq2seq-lm"]
    places = ["before_forward", "before_backward", "after_step"]
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--model", required=True)
    parser.add_argument("--task", choices=tasks, required=True)
    parser.add_argument("--batch", type=int, required=True)
    parser.add_argument("--shape", type=int, nargs="+", required=True, help="tokens, or C H W")
    parser.add_argument("--optimizer", default="AdamW", help="a class in torch.optim")
    parser.add_argument("--zero-grad", choices=places, default="before_forward")
    parser.add_argument("--num-classes", type=int, default=1000)
    args = parser.parse_args()

    if args.task == "image-classification":
        train_cnn(args)
    else:
        train_transformer(args)
    print(f"max_reserved={torch.cuda.max_memory_reserved()}")


if __name__ == "__main__":
    main()
