"""Hugging Face's Trainer on two ranks, with warm-up, micro-batches and evaluation: trainer_job.py FOLDER."""

import os
import sys

import torch
import transformers


def train(rank, folder):
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT="0")  # Only read, since the group exists.
    torch.distributed.init_process_group("gloo", f"file://{folder}/store", world_size=2, rank=rank)
    torch.manual_seed(0)
    config = transformers.GPT2Config(
        vocab_size=64, n_embd=16, n_layer=3, n_head=2, bos_token_id=0, eos_token_id=0
    )
    samples = [{"input_ids": ids, "labels": ids} for ids in torch.randint(8, (90, 12))]
    arguments = transformers.TrainingArguments(
        f"{folder}/checkpoints",
        use_cpu=True,
        ddp_backend="gloo",
        num_train_epochs=4,
        per_device_train_batch_size=2,
        gradient_accumulation_steps=3,
        learning_rate=0.01,
        warmup_steps=10,
        eval_strategy="epoch",
        save_strategy="epoch",
        logging_steps=1,
    )
    model = transformers.GPT2LMHeadModel(config)
    transformers.Trainer(model, arguments, train_dataset=samples, eval_dataset=samples[:8]).train()


if __name__ == "__main__":
    torch.multiprocessing.start_processes(train, (sys.argv[1],), 2, start_method="fork")
