# Applies unless --workflow-profile names another. Its keys override those of a site's --profile.
__use_yte__: true
__definitions__:
  - from pipeline.cli.cores import get_default_cores

cores: ?get_default_cores() # all, unless the command line or the site's profile sets cores or jobs
rerun-incomplete: true
