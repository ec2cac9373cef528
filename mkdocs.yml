site_name: glmkit
theme: readthedocs
validation:
  anchors: warn
  omitted_files: warn
markdown_extensions: [tables, pymdownx.highlight, pymdownx.superfences]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: {warn_missing_types: false}
            filters: ["!^_"]
            heading_level: 3
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - Fit: [fitting.md, formulas.md, data.md, convergence.md, dask.md]
  - Other outcomes: [overdispersion.md, outcomes.md]
  - Clustered and sampled data: [clustered.md, mixed.md, gee.md, absorbed.md, matched.md, surveys.md]
  - Smooths and shrinkage: [smooths.md, shrinkage.md]
  - After the fit: [tests.md, intervals.md, robust.md, prediction.md, diagnostics.md, saving.md]
  - The paper: [reported.md, tables.md, validation.md]
  - Other tools: [scikit-learn.md, likelihood.md, simulation.md]
  - Look up: [coming-from.md, differences.md, performance.md, reference.md, architecture.md]
