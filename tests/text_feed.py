"""The inputs of an exported text model, made as the manual makes them."""

import json

import numpy as np
from sklearn.feature_extraction.text import HashingVectorizer
from tokenizers import Tokenizer


def onnx_text_feed(session, texts):
    facts = {key: json.loads(x) for key, x in session.get_modelmeta().custom_metadata_map.items()}
    feed = {}
    if "vectorizers" in facts:
        each = [
            HashingVectorizer(**x | {"ngram_range": tuple(x["ngram_range"])}) for x in facts["vectorizers"]
        ]
        feed["terms"] = np.hstack([x.transform(texts).toarray() for x in each], dtype=np.float32)
    if "tokenizer" in facts:
        tokenizer = Tokenizer.from_str(json.dumps(facts["tokenizer"]))
        length = tokenizer.truncation["max_length"]
        room = length - tokenizer.num_special_tokens_to_add(False)
        tokenizer.no_truncation()
        feed["tokens"] = np.full((len(texts), 4, length), -1)
        for rows, text in zip(feed["tokens"], texts, strict=True):
            first = tokenizer.encode(facts["prefix"] + text, add_special_tokens=False)
            first.truncate(room)
            first = tokenizer.post_process(first)
            for row, window in zip(rows, [first, *first.overflowing], strict=False):
                row[: len(window.ids)] = window.ids
    return feed
