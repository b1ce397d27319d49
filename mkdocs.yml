site_name: neurosphere
theme:
  name: readthedocs
  highlightjs: false
extra_css: [style.css]
hooks: [docs/hooks/commands.py, docs/hooks/public_names.py]
exclude_docs: hooks/
validation:
  anchors: warn
  omitted_files: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            docstring_options: { warnings: false }
            show_source: false
            merge_init_into_class: true
            show_root_heading: true
            heading_level: 2
nav:
  - Getting started: index.md
  - Using it:
      - FODs: prediction.md
      - Motion and eddy currents: motion.md
      - Damaged scans: quality.md
      - Cortex: cortex.md
      - Connectomes: connectome.md
      - Studies and clusters: studies.md
      - Comparing groups: group-studies.md
      - Comparing cortices: cortex-studies.md
      - Deconvolution: deconvolution.md
      - MRtrix3 and dipy: mrtrix.md
      - Training for FODs: training.md
      - Training for the cortex: cortex-training.md
  - The spherical core:
      - Grids and transforms: sphere.md
      - Operators: operators.md
      - Diagnostics: diagnostics.md
  - Conventions and formats:
      - Inputs and frames: inputs.md
      - Output folders: outputs.md
      - Stored formats: formats.md
  - Measured results:
      - Accuracy of the FODs: accuracy.md
      - Speed: speed.md
      - Model card, FODs: model-card.md
      - Cortical registration: cortex-registration.md
      - Model card, cortex: cortex-model-card.md
      - Mindboggle-101: cortex-experiments.md
      - The papers' experiments: benchmarks.md
  - Limits: limits.md
  - Reference:
      - Commands: commands.md
      - Python: api.md
  - Architecture: architecture.md
