#!/usr/bin/env bash
# Checks all the repository's Python: formatting, lints and types. The tools are kept in a virtual environment.
set -euo pipefail
cd "$(dirname "$0")"

venv="${INCX_LINT_VENV:-$HOME/.cache/incx/lint}"
[ -x "$venv/bin/pip" ] || python3 -m venv "$venv"
# mypy needs the types of the packages that peers.py imports by name.
"$venv/bin/pip" install --quiet --constraint race/requirements.txt ruff==0.17.8 mypy==2.5.0 duckdb jinja2

"$venv/bin/ruff" format --no-cache --config ruff.toml --check ..
"$venv/bin/ruff" check --no-cache --config ruff.toml ..
# The race's scripts import each other by bare names, and the others import them as a package.
"$venv/bin/mypy" --strict --cache-dir "$venv/mypy-race" race/*.py
"$venv/bin/mypy" --strict --cache-dir "$venv/mypy-rest" ./*.py
# These share a name, so each is checked alone.
git ls-files -z ':/*.py' ':!.' ':!/tests/sources' | xargs -0 -n 1 "$venv/bin/mypy" --strict --cache-dir "$venv/mypy-tests"
