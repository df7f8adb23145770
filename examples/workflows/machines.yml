# Judges one build on several machines, and draws their reports as one grid.
# Put your fork or copy of sayback in place of OWNER.
name: llama.cpp on each machine
on: workflow_dispatch
permissions:
  contents: read
jobs:
  run:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-latest, ubuntu-24.04-arm, macos-latest]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: OWNER/sayback@main
        with:
          new: llama.cpp@9222
          new-label: 9222 on ${{ matrix.os }}
          known: known-failures.toml
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: report-${{ matrix.os }}
          path: sayback-reports/report.json
  grid:
    needs: run
    if: ${{ !cancelled() }}
    runs-on: ubuntu-latest
    steps:
      - uses: actions/download-artifact@v4
        with:
          pattern: report-*
      - run: pipx install git+https://github.com/OWNER/sayback
      - run: |
          sayback matrix report-*/report.json --html matrix.html --markdown matrix.md
          cat matrix.md >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v4
        with:
          name: matrix
          path: matrix.html
