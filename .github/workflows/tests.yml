name: tests

on: [push, pull_request]

permissions:
  contents: read

jobs:
  tests:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, macos-latest, windows-latest]
    runs-on: ${{ matrix.os }}
    timeout-minutes: 60
    defaults:
      run:
        shell: bash
    env:
      GITHUB_TOKEN: ${{ github.token }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.12"
      - run: pip install -e ".[test]"
      - run: pytest -m quick -n auto
      - run: pytest -m slow tests/test_system.py
      - name: A gate on a real engine
        run: sayback gate xllamacpp@11549 xllamacpp@11549 --suite control --suite stop
      - name: The other tests, whose stand-ins for engines are shell scripts
        if: runner.os == 'Linux'
        run: |
          sudo apt-get install -y chromium-browser
          pytest -m "not quick and not heavy" -n auto --dist loadgroup
