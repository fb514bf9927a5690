site_name: shiftune
site_description: Adapt a model to new data that has no labels
strict: true
use_directory_urls: false  # so that the site opens from a folder
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: material
  font: false  # it would be fetched from Google
  features: [content.code.copy, navigation.sections]
markdown_extensions:
  - pymdownx.superfences
  - toc: {permalink: true, toc_depth: 3}
nav:
  - index.md
  - tutorial.md
  - Your data: [data.md, text.md, series.md, regression.md, sources.md, weights.md]
  - Masks, boxes and several labels: [segmentation.md, detection.md, multilabel.md]
  - Your own training code: [own-training.md, trainers.md]
  - Searching: [spec.md, searching.md, results.md, selection.md, labels.md, clusters.md, housekeeping.md, troubleshooting.md]
  - Using a model: [decisions.md, production.md, drift.md, python.md]
  - How it learns: [methods.md, backbones.md, stopping.md, figures.md]
  - Reference: [reference/commands.md, reference/python.md, architecture.md]
