# pipeline.post-deploy.sh installs the rest.
channels:
  - conda-forge
dependencies:
  - python=3.15
  - uv
