# Gates two llama.cpp builds from conda-forge, on request. Put your fork or copy of sayback in place of OWNER.
name: llama.cpp releases
on:
  workflow_dispatch:
    inputs:
      old:
        description: The build in use, such as 7880
        required: true
      new:
        description: The build to move to, such as 9222
        required: true
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: mamba-org/setup-micromamba@v2
      - uses: OWNER/sayback@main
        with:
          package: llama.cpp
          old: ${{ inputs.old }}
          new: ${{ inputs.new }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: sayback-reports
          path: sayback-reports
