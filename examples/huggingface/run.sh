#!/bin/sh -e
# Hugging Face's Trainer in a search. It needs the extra `huggingface`, and downloads MiniLM.
python ../text/make_data.py
shiftune search spec.yaml
shiftune pull moods -o model
