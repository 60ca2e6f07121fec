#!/bin/sh
set -eu
cd "$EXPERIENCE_TUNING_ROOT"
if [ ! -f pyproject.toml ]; then
    echo "--sdm conda needs a checkout of the repository; an installed copy runs in its own environment" >&2
    exit 1
fi
# Editable, so that jobs run the same code as the process that planned them.
uv pip install --python "$(command -v python)" --compile-bytecode --constraint requirements.lock --editable .
