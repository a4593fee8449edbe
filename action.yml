name: evalctl
description: Tests the skills, rule files and plugins that a pull request changes, against their older versions.

inputs:
  paths:
    description: Eval files or folders. By default, all of the project's.
    default: ""
  against:
    description: The git ref to compare with. By default, the pull request's base.
    default: ${{ github.event.pull_request.base.sha || github.event.before }}
  budget-usd:
    description: The most that the run may cost.
    default: "10"
  args:
    description: More flags for `evalctl run`, such as `--try AGENTS.md`.
    default: ""
  working-directory:
    description: The project's folder.
    default: "."
  github-token:
    description: For the comment. It needs the permission `pull-requests:write`. Leave it empty for no comment.
    default: ${{ github.token }}

outputs:
  verdict:
    description: "`pass`, `fail`, `error`, or `not-run` where there are no keys."
    value: ${{ steps.gate.outputs.verdict }}

runs:
  using: composite
  steps:
    - id: source
      shell: bash
      run: python3 "$GITHUB_ACTION_PATH/action/steps.py" name-source

    - id: binary
      uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/evalctl/bin
        key: evalctl-${{ runner.os }}-${{ runner.arch }}-${{ steps.source.outputs.hash }}

    - shell: bash
      run: python3 "$GITHUB_ACTION_PATH/action/steps.py" install

    - if: steps.binary.outputs.cache-hit != 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/evalctl/bin
        key: ${{ steps.binary.outputs.cache-primary-key }}

    - uses: actions/cache/restore@v4
      with:
        path: ${{ runner.temp }}/evalctl/images.tar
        key: evalctl-images-${{ runner.arch }}-${{ github.run_id }}
        restore-keys: evalctl-images-${{ runner.arch }}-

    - id: gate
      shell: bash
      working-directory: ${{ inputs.working-directory }}
      # Inputs arrive as variables, so that none is ever read as shell code.
      env:
        INPUT_PATHS: ${{ inputs.paths }}
        INPUT_AGAINST: ${{ inputs.against }}
        INPUT_BUDGET_USD: ${{ inputs.budget-usd }}
        INPUT_ARGS: ${{ inputs.args }}
      run: python3 "$GITHUB_ACTION_PATH/action/steps.py" gate

    - if: steps.gate.outputs.new-images == 'true'
      uses: actions/cache/save@v4
      with:
        path: ${{ runner.temp }}/evalctl/images.tar
        key: evalctl-images-${{ runner.arch }}-${{ github.run_id }}

    # Only this step has the token, so nothing that the project runs can see it.
    - shell: bash
      env:
        INPUT_GITHUB_TOKEN: ${{ inputs.github-token }}
        INPUT_WORKING_DIRECTORY: ${{ inputs.working-directory }}
      run: python3 "$GITHUB_ACTION_PATH/action/steps.py" comment

    - shell: bash
      env:
        EXIT_CODE: ${{ steps.gate.outputs.exit-code }}
      run: exit "$EXIT_CODE"
