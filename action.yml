name: sayback
description: Gate an upgrade of an LLM inference engine, or judge one build, with models whose every token is known.

inputs:
  new:
    description: The target to judge, such as llama.cpp@9222, llama-server:build/bin, a URL, or a saved report.
    required: true
  old:
    description: What `new` replaces, in the same form. Without it, `new` is judged by itself.
    default: ""
  package:
    description: llama.cpp, ollama, xllamacpp, llama-cpp-python or node-llama-cpp. Takes `old` and `new` as its versions.
    default: ""
  checkout:
    description: A checkout of llama.cpp. Takes `old` and `new` as its commits, and builds them.
    default: ""
  build-command:
    description: For a commit, a shell command that makes build/bin/llama-server.
    default: ""
  old-label:
    description: What reports call `old`.
    default: ""
  new-label:
    description: What reports call `new`.
    default: ""
  known:
    description: A file of known failures and pins.
    default: ""
  api:
    description: The APIs to judge, from openai, messages, responses, native and all, with commas between them.
    default: ""
  all:
    description: Whether to judge every API, and run every opt-in suite.
    default: "false"
  for:
    description: Judge for these models, one a line, in place of those of sayback.toml. Each is a value of --for.
    default: ""
  args:
    description: Further options, split into words as a shell would. Nothing in them is expanded.
    default: ""
  extras:
    description: The extras to install, from openai, grpc and binding, with commas between them.
    default: openai
  reports:
    description: The folder for report.json, report.xml, report.md and report.html.
    default: sayback-reports
  comment:
    description: >-
      Whether to post the Markdown report on the pull request. A later run of the same job and `reports` replaces its
      comment. The job needs the permission to write to pull requests.
    default: "false"
  python:
    description: A Python 3.10 or later, from which sayback's own environment is made.
    default: python3

outputs:
  exit-code:
    description: 0 nothing unexpected, 1 a regression or a failed check, 2 wrong usage, 3 no verdict.
    value: ${{ steps.judge.outputs.exit-code }}
  reports:
    description: The folder that holds the reports.
    value: ${{ inputs.reports }}

# Inputs reach the steps as environment variables alone: in a script's text, a branch's name could run as code.
runs:
  using: composite
  steps:
    - name: Install sayback
      shell: bash
      env:
        PYTHON: ${{ inputs.python }}
        EXTRAS: ${{ inputs.extras }}
      run: |
        "$PYTHON" -m venv "$RUNNER_TEMP/sayback"
        [ "${RUNNER_OS:-}" = Windows ] && bin=Scripts || bin=bin
        "$RUNNER_TEMP/sayback/$bin/python" -m pip install --quiet "${GITHUB_ACTION_PATH}${EXTRAS:+[$EXTRAS]}"
    - name: Judge
      id: judge
      shell: bash
      env:
        INPUT_NEW: ${{ inputs.new }}
        INPUT_OLD: ${{ inputs.old }}
        INPUT_PACKAGE: ${{ inputs.package }}
        INPUT_CHECKOUT: ${{ inputs.checkout }}
        INPUT_BUILD_COMMAND: ${{ inputs.build-command }}
        INPUT_OLD_LABEL: ${{ inputs.old-label }}
        INPUT_NEW_LABEL: ${{ inputs.new-label }}
        INPUT_KNOWN: ${{ inputs.known }}
        INPUT_API: ${{ inputs.api }}
        INPUT_ALL: ${{ inputs.all }}
        INPUT_FOR: ${{ inputs.for }}
        INPUT_ARGS: ${{ inputs.args }}
        INPUT_REPORTS: ${{ inputs.reports }}
        INPUT_COMMENT: ${{ inputs.comment }}
        INPUT_PULL_REQUEST: ${{ github.event.pull_request.number }}
        INPUT_LEG: ${{ strategy.job-index }}
        INPUT_TOKEN: ${{ inputs.comment == 'true' && github.token || '' }}
      run: |
        [ "${RUNNER_OS:-}" = Windows ] && bin=Scripts || bin=bin
        "$RUNNER_TEMP/sayback/$bin/python" -I -m sayback.github_action
