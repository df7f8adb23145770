# Gates each pull request that moves the llama.cpp submodule. Put your fork or copy of sayback in place of OWNER.
name: llama.cpp bump
on:
  pull_request:
    paths: [vendor/llama.cpp]
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
          fetch-depth: 0
      - id: commits
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          echo "old=$(git rev-parse "$BASE:vendor/llama.cpp")" >> "$GITHUB_OUTPUT"
          echo "new=$(git rev-parse HEAD:vendor/llama.cpp)" >> "$GITHUB_OUTPUT"
      - uses: actions/cache@v4
        with:
          path: ~/.cache/sayback/llama.cpp-*
          key: sayback-${{ runner.os }}-${{ steps.commits.outputs.new }}
          restore-keys: sayback-${{ runner.os }}-
      - uses: OWNER/sayback@main
        with:
          package: llama.cpp
          checkout: vendor/llama.cpp
          old: ${{ steps.commits.outputs.old }}
          new: ${{ steps.commits.outputs.new }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: sayback-reports
          path: sayback-reports
