# Copy to .github/workflows/, and make `gate` a required check. It checks the evals of a pull request, runs the quick
# tier and comments with the result.
name: evals

on:
  pull_request:
  # A maintainer who has read a pull request of a fork or of Dependabot pushes its commit here, to have it gated.
  push:
    branches: ["reviewed/**"]

permissions:
  contents: read
  pull-requests: write

env:
  SUITE: support-triage
  SYSTEM: production

jobs:
  evals:
    # Forks and Dependabot get no secrets, and GitHub counts a skipped job as a pass. So for them this job has another
    # name, and the required `gate` keeps waiting.
    name: ${{ matrix.job }}
    strategy:
      matrix:
        job:
          - >-
            ${{ github.actor != 'dependabot[bot]' && github.event.pull_request.user.login != 'dependabot[bot]'
            && (github.event_name == 'push' || github.event.pull_request.head.repo.full_name == github.repository)
            && 'gate' || 'check only' }}
    runs-on: ubuntu-latest
    timeout-minutes: 30
    steps:
      - uses: actions/checkout@v5
        with:
          fetch-depth: 0
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.12"
      # List eval-pipeline there by its git URL and a commit, with whatever your Python systems and graders import.
      - run: pip install --requirement requirements.txt

      - name: Check snapshots, versions and approvals
        env:
          BASE: ${{ github.base_ref || github.event.repository.default_branch }}
        run: eval-pipeline check --base "origin/$BASE" --markdown reports/check.md --junit reports/check.xml

      # It takes only as many cases and draws as the verdict needs. --max-calls bounds what a close call can cost.
      - name: Gate the quick tier
        if: matrix.job == 'gate'
        env:
          OPENAI_API_KEY: ${{ secrets.OPENAI_API_KEY }}
        run: >-
          eval-pipeline run "$SUITE" --system "$SYSTEM" --tier quick --gate --max-calls 2000
          --markdown reports/gate.md --junit reports/gate.xml

      - name: Say how to have it gated
        if: matrix.job != 'gate'
        env:
          COMMIT: ${{ github.event.pull_request.head.sha }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: |
          cat > reports/gate.md <<END
          ### Gate: NOT RUN

          This pull request gets no secrets. Once a maintainer has read it, this runs its code with them:

              git fetch origin $COMMIT && git push --force origin $COMMIT:refs/heads/reviewed/$NUMBER
          END

      - name: Summarize
        if: ${{ !cancelled() && hashFiles('reports/*.md') != '' }}
        run: awk 'FNR == 1 { print "" } 1' reports/*.md | tee "$RUNNER_TEMP/comment.md" >> "$GITHUB_STEP_SUMMARY"

      - name: Comment
        if: ${{ !cancelled() && hashFiles('reports/*.md') != '' && matrix.job == 'gate' && github.event.pull_request }}
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.pull_request.number }}
        run: gh pr comment "$NUMBER" --body-file "$RUNNER_TEMP/comment.md"

      - uses: actions/upload-artifact@v4
        if: ${{ !cancelled() }}
        with:
          name: eval-reports
          path: reports/
