"""Hugging Face's Trainer as it is. The marked line is all that shiftune needs."""

import pandas as pd
from transformers import AutoModelForSequenceClassification, AutoTokenizer, Trainer, TrainingArguments

from shiftune_models import adapt_trainer

NAME = "sentence-transformers/all-MiniLM-L6-v2"
MOODS = ["happy", "unhappy"]


def train(run):
    tokenizer = AutoTokenizer.from_pretrained(NAME)
    books = pd.read_csv("books.csv")[:200]
    source = [{**tokenizer(text), "label": MOODS.index(mood)} for text, mood in books.to_numpy()]
    target = [tokenizer(text) for text in pd.read_json("kitchen.jsonl", lines=True)["review"]]
    model = AutoModelForSequenceClassification.from_pretrained(NAME, num_labels=len(MOODS))
    arguments = TrainingArguments(
        run.folder,
        num_train_epochs=1,
        learning_rate=run.params["lr"],
        seed=run.seed,
        use_cpu=run.device.type == "cpu",
        save_strategy="no",
        report_to="none",
        disable_tqdm=True,
    )
    trainer = Trainer(
        model, arguments, train_dataset=source[40:], eval_dataset=source[:40], processing_class=tokenizer
    )
    adapt_trainer(run, trainer, layer="bert.pooler", target=target)  # shiftune
    trainer.train()
    return model
