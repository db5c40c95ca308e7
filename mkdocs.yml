site_name: elsewise
site_description: Unit-level counterfactuals under hidden confounding
strict: true

theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections, search.highlight]

hooks: [tools/manual.py]

nav:
  - index.md
  - Walk-throughs:
      - staggered.md
      - one-unit.md
      - coupons.md
      - survival.md
  - Concepts:
      - model.md
      - switching.md
      - glossary.md
  - Fitting:
      - panels.md
      - outcomes.md
      - study-design.md
      - one-row.md
      - measurement-errors.md
      - contamination.md
  - Results:
      - effects.md
      - event-studies.md
      - decisions.md
      - diagnostics.md
      - plots.md
  - Data in, models out:
      - tables.md
      - saving.md
      - cluster.md
  - Background:
      - parameter-sets.md
      - departures.md
      - benchmarks.md
  - reference.md
  - Contributing:
      - architecture.md
      - methods.md
      - releasing.md

validation:
  omitted_files: warn
  absolute_links: warn
  anchors: warn
  unrecognized_links: warn

markdown_extensions:
  - pymdownx.highlight
  - pymdownx.superfences
  - tables
  - toc:
      permalink: true

plugins:
  - search
  - markdown-exec
  - mkdocstrings:
      handlers:
        python:
          paths: [python]
          options:
            filters: ["!^_"]
            heading_level: 3
            members_order: source
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
