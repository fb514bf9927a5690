"""Writes reviews of books, which are labelled, and of kitchen things, which are not."""

import numpy as np
import pandas as pd

random = np.random.default_rng(0)
VERDICTS = {
    "happy": ["is wonderful", "was worth the money", "is the best I have had", "made my day"],
    "unhappy": ["is dreadful", "was a waste of money", "is the worst I have had", "let me down"],
}
OPENINGS = [
    "",
    "Honestly, ",
    "After a week, ",
    "I have to say that ",
    "It came on time, and ",
    "All in all, ",
]
ENDINGS = [".", "!", ", as my sister said.", ", and so I told the shop.", ". That is all.", ", I think."]


def reviews(count: int, things: list[str]) -> pd.DataFrame:
    moods = random.choice(list(VERDICTS), count)
    parts = [(OPENINGS, [f"this {x} " for x in things], VERDICTS[mood], ENDINGS) for mood in moods]
    return pd.DataFrame({"review": ["".join(map(random.choice, own)) for own in parts], "mood": moods})


reviews(600, ["novel", "biography", "thriller", "cookbook", "atlas"]).to_csv("books.csv", index=False)
kitchen = reviews(300, ["kettle", "blender", "toaster", "knife", "frying pan"])
kitchen[["review"]].to_json("kitchen.jsonl", orient="records", lines=True)
kitchen.to_csv("kitchen_answers.csv", index=False)
