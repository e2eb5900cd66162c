site_name: tlambda
site_description: Regularized regression in constrained and penalized form
use_directory_urls: false
exclude_docs: "*.py*"

theme:
  font: false
  features: [content.code.copy, navigation.sections]

nav:
  - Quick start: index.md
  - A worked study: study.md
  - The mathematics: mathematics.md
  - Other losses: losses.md
  - Several budgets or responses: several.md
  - Penalties:
      - The catalogue: penalties.md
      - Writing one: writing-a-penalty.md
      - Ridge and the SVD: ridge.md
  - Working:
      - Verifying: verifying.md
      - Comparing formulations: comparing.md
      - Choosing t or λ: choosing.md
      - Inverse problems: inverse-problems.md
      - Plots and reports: plots.md
      - Frames and files: data.md
      - Sparse and large data: large-data.md
      - scikit-learn estimators: estimators.md
      - Coming from other libraries: coming-from.md
  - Reference:
      - Command line: command-line.md
      - API: api.md
      - Accuracy: accuracy.md
      - Algorithms: algorithms.md
      - Limits: limits.md
      - Benchmarks: benchmarks.md
      - Architecture: architecture.md

markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.arithmatex:
      generic: true
  - docs.mathml:MathML
  - toc:
      permalink: true

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            show_root_heading: true
            show_source: false
            heading_level: 3
            members_order: source
