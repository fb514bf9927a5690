"""MiniLM's upper layers, fine-tuned on short texts with a schedule. The model computes its own loss."""

import os
from pathlib import Path

import pandas as pd
import torch
from torch.utils.data import DataLoader, WeightedRandomSampler
from transformers import AutoModelForSequenceClassification, AutoTokenizer, get_linear_schedule_with_warmup

NAME = "sentence-transformers/all-MiniLM-L6-v2"
STEPS, BATCH, TOKENS, FROZEN_LAYERS = 40, 16, 24, 3


def train(run):
    folder = Path(os.environ["LOOP_DATA"])
    source = list(pd.read_csv(folder / "source.csv").itertuples(index=False, name=None))
    target = pd.read_csv(folder / "target.csv")["text"].tolist()
    source, held_out = source[:-200], source[-200:]
    is_spam = torch.tensor([label for _, label in source])
    evenly = WeightedRandomSampler(1 / is_spam.bincount()[is_spam], STEPS * BATCH)  # Spam is rare.
    loader = DataLoader(source, BATCH, sampler=evenly)
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=2).to(run.device).train()
    model.bert.embeddings.requires_grad_(False)
    model.bert.encoder.layer[:FROZEN_LAYERS].requires_grad_(False)

    def forward(texts, **labels):
        tokens = tokenizer(list(texts), padding=True, truncation=True, max_length=TOKENS, return_tensors="pt")
        return model(**tokens.to(run.device), **labels)

    adapter = run.adapt(
        model, layer="bert.pooler", target=target, validation=held_out, steps=STEPS, forward=forward
    )
    optimizer = torch.optim.AdamW([*model.parameters(), *adapter.parameters()], lr=run.params["lr"])
    schedule = get_linear_schedule_with_warmup(optimizer, STEPS // 10, STEPS)
    for texts, labels in loader:
        adapter(forward(texts, labels=labels.to(run.device)).loss).backward()
        optimizer.step()
        schedule.step()
        optimizer.zero_grad()
    return model
