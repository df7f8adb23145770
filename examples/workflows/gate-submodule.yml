# Gates each pull request that moves the llama.cpp submodule. Put your fork or copy of sayback in place of OWNER.
#
# A pull request can read the caches of main, but not those of another pull request. So main builds its own commit
# and saves it, and each bump then has only the new commit to build.
name: llama.cpp bump
on:
  pull_request:
    paths: [vendor/llama.cpp]
  push:
    branches: [main]
    paths: [vendor/llama.cpp]
  schedule:
    - cron: "17 4 * * 1,4" # GitHub drops a cache that nothing has read for a week
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-24.04 # a fixed image, because a cached build needs the libraries that it was built with
    steps:
      - uses: actions/checkout@v4
        with:
          submodules: true
          fetch-depth: 0
      - id: commits
        env:
          BASE: ${{ github.event.pull_request.base.sha }}
        run: |
          echo "new=$(git rev-parse HEAD:vendor/llama.cpp | cut -c1-12)" >> "$GITHUB_OUTPUT"
          if [ -n "$BASE" ]; then
            echo "old=$(git rev-parse "$BASE:vendor/llama.cpp" | cut -c1-12)" >> "$GITHUB_OUTPUT"
          fi
      - name: Restore the old build
        if: ${{ steps.commits.outputs.old }}
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/sayback/llama.cpp-${{ steps.commits.outputs.old }}-????????
          key: sayback-ubuntu-24.04-${{ steps.commits.outputs.old }}
      - name: Restore the new build
        id: cached
        uses: actions/cache/restore@v4
        with:
          path: ~/.cache/sayback/llama.cpp-${{ steps.commits.outputs.new }}-????????
          key: sayback-ubuntu-24.04-${{ steps.commits.outputs.new }}
      - name: Gate the bump, or on main just see that the build runs
        uses: OWNER/sayback@main
        with:
          checkout: vendor/llama.cpp
          old: ${{ steps.commits.outputs.old }}
          new: ${{ steps.commits.outputs.new }}
          args: ${{ !steps.commits.outputs.old && '--suite control' || '' }}
      - name: Save the new build, also when the gate fails
        if: ${{ !cancelled() && steps.cached.outputs.cache-hit != 'true' }}
        uses: actions/cache/save@v4
        with:
          path: ~/.cache/sayback/llama.cpp-${{ steps.commits.outputs.new }}-????????
          key: sayback-ubuntu-24.04-${{ steps.commits.outputs.new }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: sayback-reports
          path: sayback-reports
