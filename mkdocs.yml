site_name: image-pipelines
strict: true
hooks: [docs/generated.py]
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
      - guides/restore.md
      - guides/sweep.md
      - guides/gpu.md
      - guides/own-parts.md
      - guides/notebook.md
  - Topics:
      - datasets.md
      - tables.md
      - dense.md
      - augmentation.md
      - training.md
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

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            heading_level: 3
            show_root_heading: true
            show_if_no_docstring: true
            show_source: false
            show_signature_annotations: true
            separate_signature: true
            merge_init_into_class: true
            # The public surface: each name in an __all__, with these of its members.
            filters:
              - "!."
              - "^[A-Z]"
              - "^(train|open_run|load|read_image)$"
              - "^(path|checkpoint|results|history|config|classes|model|evaluate|predict|export)$"
              - "^write_(predictions|mistakes)$"
              - "^(fields|read|preprocessing|fit|frame|decode_and_fit|features)$"
              - "^(matrices|parameters|recolour|stage|apply|objection|uniform|normal|bernoulli|integer)$"
              - "^(needs|build|losses|score|build_metrics|summarize|baselines|picture|serve)$"
              - "^(name|direction|measure|compute|start|log|log_mistakes|finish)$"
