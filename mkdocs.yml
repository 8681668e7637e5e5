site_name: image-pipelines
strict: true
hooks: [docs/top_pages.py]
exclude_docs: "*.py\n__pycache__/"
validation: {omitted_files: warn, unrecognized_links: warn, anchors: warn}
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, {toc: {permalink: true, toc_depth: 3}}]

nav:
  - index.md
  - install.md
  - Guides:
      - guides/classify.md
      - guides/folds.md
      - guides/segment.md
      - guides/detect.md
      - guides/satellite.md
      - guides/restore.md
      - guides/sweep.md
      - guides/gpu.md
      - guides/own-parts.md
      - guides/notebook.md
  - Topics:
      - datasets.md
      - tables.md
      - dense.md
      - boxes.md
      - bands.md
      - augmentation.md
      - training.md
      - backbones.md
      - using.md
      - sweeps.md
      - scaling.md
      - extending.md
  - Look up:
      - errors.md
      - reference.md
      - results.md
  - The project:
      - architecture.md
      - CONTRIBUTING.md
      - CHANGELOG.md
