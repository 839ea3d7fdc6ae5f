site_name: oceanverify
docs_dir: ../docs
site_dir: ../site
strict: true
exclude_docs: |
  *.py
  __pycache__/
validation:
  anchors: warn
  omitted_files: warn
theme:
  name: readthedocs
nav:
  - index.md
  - Guides: [notebooks.md, argo.md, qc-comparison.md, hpc.md, choosing-a-metric.md, uncertainty.md, plots.md, migrating.md]
  - Rules: [files.md, pairing.md, missing-data.md, results.md]
  - Reference:
      - reference/interface.md
      - reference/metrics.md
      - reference/flags.md
      - reference/commands.md
      - reference/config.md
  - Project: [speed.md, brassington.md, architecture.md, changelog.md]
