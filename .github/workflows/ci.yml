name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-latest
    timeout-minutes: 40
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: .ci/run
      - run: scripts/test -m slow

  # Untried: nobody has run geistmed on these systems, so a failure here blocks nothing.
  untried:
    name: ${{ matrix.system }} (untried)
    strategy:
      fail-fast: false
      matrix:
        system: [windows-latest, macos-latest]
    runs-on: ${{ matrix.system }}
    continue-on-error: true
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
          cache: pip
          cache-dependency-path: requirements-dev.txt
      - run: python -m pip install --constraint requirements-dev.txt --editable ".[dev]"
      - run: python -m pip install --no-deps timm
      - run: geistmed demo
      - if: ${{ !cancelled() }}
        run: python -m pytest --quiet --numprocesses logical --continue-on-collection-errors
