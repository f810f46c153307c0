# For .github/workflows/ in a repository that keeps its items in endpoints/.
# A pull request gets the plan as a comment. A merge is applied, and the job fails if a rollout does.
# Every item has the label team=search; one that has it and is no longer in the folder is deleted.
name: endpoints
on:
  pull_request:
    paths: [endpoints/**]
  push:
    branches: [main]
    paths: [endpoints/**]

env:
  # A repository variable: what pip installs inferfleet from, such as a wheel's URL or a git+https:// one.
  PACKAGE: ${{ vars.INFERFLEET_PACKAGE }}

permissions:
  contents: read

jobs:
  validate:
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$PACKAGE"
      - run: inferfleet validate -f endpoints

  plan:
    # A fork's pull request gets no credentials.
    if: github.event.pull_request.head.repo.full_name == github.repository
    needs: validate
    runs-on: ubuntu-latest
    permissions:
      contents: read
      id-token: write
      pull-requests: write
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$PACKAGE"
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          # It has the control stack's ReadOnlyPolicy.
          role-to-assume: ${{ vars.INFERFLEET_PLAN_ROLE_ARN }}
          aws-region: us-east-1
      - run: inferfleet plan -f endpoints --prune -l team=search -o markdown > plan.md
      - if: ${{ !cancelled() }}
        run: '[ ! -s plan.md ] || gh pr comment "$NUMBER" --body-file plan.md --edit-last --create-if-none'
        env:
          GH_TOKEN: ${{ github.token }}
          NUMBER: ${{ github.event.number }}

  apply:
    if: github.event_name == 'push'
    needs: validate
    runs-on: ubuntu-latest
    concurrency: endpoints
    permissions:
      contents: read
      id-token: write
    steps:
      - uses: actions/checkout@v4
      - run: pipx install "$PACKAGE"
      - uses: aws-actions/configure-aws-credentials@v4
        with:
          # It has the control stack's OperatorPolicy. Its sessions must last as long as a rollout.
          role-to-assume: ${{ vars.INFERFLEET_ROLE_ARN }}
          aws-region: us-east-1
      - run: inferfleet plan -f endpoints
      - run: inferfleet apply -f endpoints --prune -l team=search --wait --timeout 3300
