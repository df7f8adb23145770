# Gates each move of LLAMA_VERSION in the Makefile. Put your fork or copy of sayback in place of OWNER.
#
# A pull request can read the caches of main, but not those of another pull request. So main runs the gate too, and
# saves the build tree, its build and its results. The next bump then builds and runs only its new commit.
name: llama.cpp bump
on:
  pull_request:
    paths: [Makefile]
  push:
    branches: [main]
    paths: [Makefile]
  schedule:
    - cron: "17 4 * * 1,4" # GitHub drops a cache that nothing has read for a week
permissions:
  contents: read
  pull-requests: write
jobs:
  gate:
    runs-on: ubuntu-24.04 # a fixed image, because a cached build needs the libraries that it was built with
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0
      - id: commits
        env:
          BASE: ${{ github.event.pull_request.base.sha || github.event.before }}
        run: |
          pin() { git show "$1:Makefile" | sed -n 's/^LLAMA_VERSION *[?:]*= *//p'; }
          echo "old=$(pin "${BASE:-HEAD}")" >> "$GITHUB_OUTPUT"
          echo "new=$(pin HEAD)" >> "$GITHUB_OUTPUT"
      - run: git clone --quiet --filter=blob:none --no-checkout https://github.com/ggml-org/llama.cpp upstream
      - uses: actions/cache/restore@v4
        with:
          path: ~/.cache/sayback
          key: sayback-ubuntu-24.04-${{ github.run_id }}
          restore-keys: sayback-ubuntu-24.04-
      - uses: OWNER/sayback@main # sayback.toml holds the models and the other options
        with:
          checkout: upstream
          old: ${{ steps.commits.outputs.old }}
          new: ${{ steps.commits.outputs.new }}
          comment: true
      - name: Drop the builds that are over two weeks old
        if: ${{ !cancelled() }}
        run: find ~/.cache/sayback -maxdepth 1 -name 'llama.cpp-*' -mtime +14 -exec rm -r {} +
      - uses: actions/cache/save@v4
        if: ${{ !cancelled() && github.event_name != 'pull_request' }}
        with:
          path: ~/.cache/sayback
          key: sayback-ubuntu-24.04-${{ github.run_id }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: sayback-reports
          path: sayback-reports
