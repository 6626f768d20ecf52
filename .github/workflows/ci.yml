name: CI

on:
  push:
    branches: [main]
  pull_request:
  schedule:
    - cron: "17 3 * * 1"

permissions:
  contents: read

jobs:
  test:
    strategy:
      fail-fast: false
      matrix:
        include:
          - { python: "3.11", command: .ci/run }
          - { python: "3.13", command: make test }
          - { python: "3.11", command: make test-lowest }
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
          cache: pip
          cache-dependency-path: constraints.txt
      - name: Drop the pins, to meet new RDKit and pandera releases before users do
        if: github.event_name == 'schedule'
        run: ": > constraints.txt"
      - run: ${{ matrix.command }}

  smoke:
    strategy:
      fail-fast: false
      matrix:
        system: [macos-latest, windows-latest]
    runs-on: ${{ matrix.system }}
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.13"
      - run: pip install --constraint constraints.txt .
      - name: Use the installed commands outside the checkout
        shell: bash
        working-directory: ${{ runner.temp }}
        run: |
          3dcs-check sample sample
          3dcs-check sample legacy --fault float32-energies
          3dcs-check gate sample --baseline legacy --card sample/card.toml --rmd17 sample/rmd17 \
              --skip files.mirror --jobs 2 --html report.html
          3dcs-check cache sample
          pytest -n 2 -p checks.plugin --sample
          gce-eval evaluate rotation --dataset-dir sample --embeddings sample/embeddings/rotation.npy --n-jobs 2
