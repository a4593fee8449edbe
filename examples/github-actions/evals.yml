# Copy this to .github/workflows/. In the repository's settings, set the secret ANTHROPIC_API_KEY, and the variable
# EVALCTL_GIT to the URL that you install evalctl from.
name: Evals

on:
  pull_request:

permissions:
  contents: read

concurrency:
  group: evals-${{ github.ref }}
  cancel-in-progress: true

jobs:
  evals:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
        with:
          # `compare` walks the history to the nearest recorded run.
          fetch-depth: 0
          persist-credentials: false

      - name: Install evalctl
        env:
          EVALCTL_GIT: ${{ vars.EVALCTL_GIT }}
        run: cargo install --locked --git "$EVALCTL_GIT" evalctl

      - name: Check the evals, at no cost
        run: |
          evalctl validate
          evalctl verify
          evalctl history --check

      - name: Run the evals
        id: run
        # Pull requests from forks get no secrets.
        if: github.event.pull_request.head.repo.full_name == github.repository
        env:
          ANTHROPIC_API_KEY: ${{ secrets.ANTHROPIC_API_KEY }}
        run: evalctl run --budget-usd 10 --template github

      - name: Compare with the nearest recorded run
        if: steps.run.outcome == 'success' && hashFiles('.history/*.json') != ''
        run: evalctl compare --check

      - name: Write the reports
        id: reports
        if: ${{ !cancelled() && hashFiles('.evalctl/runs/*/header.json') != '' && steps.run.outcome != 'skipped' }}
        run: |
          evalctl report --template markdown >> "$GITHUB_STEP_SUMMARY"
          evalctl report --template junit --out reports/junit.xml

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() && steps.reports.outcome == 'success' }}
        with:
          name: evalctl-reports
          path: reports/
