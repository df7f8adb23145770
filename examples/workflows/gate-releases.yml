# Gates two llama.cpp builds from conda-forge, on request. Put your fork or copy of sayback in place of OWNER.
# There is no cache: a release installs in seconds.
name: llama.cpp releases
on:
  workflow_dispatch:
    inputs:
      old:
        description: The build in use, such as 7880
        required: true
      new:
        description: The build to move to, such as 9222
        default: latest
permissions:
  contents: read
jobs:
  gate:
    runs-on: ubuntu-latest
    steps:
      - uses: OWNER/sayback@main
        with:
          old: llama.cpp@${{ inputs.old }}
          new: llama.cpp@${{ inputs.new }}
      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: sayback-reports
          path: sayback-reports
