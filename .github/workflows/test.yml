name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  list:
    name: List the stages
    runs-on: ubuntu-24.04
    timeout-minutes: 5
    outputs:
      stages: ${{ steps.list.outputs.stages }}
    steps:
      - uses: actions/checkout@v5
      - id: list
        run: echo "stages=$(.ci/run --list | jq --raw-input . | jq --slurp --compact-output .)" >>"$GITHUB_OUTPUT"

  stage:
    name: ${{ matrix.stage }}
    needs: list
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        stage: ${{ fromJSON(needs.list.outputs.stages) }}
    container:
      image: node:20-bookworm
      # The crash tests leave orphans, which something has to reap.
      options: --init
    steps:
      - uses: actions/checkout@v5
        with:
          # The upgrade tests build the earlier releases from the history.
          fetch-depth: 0
      - run: git config --system --add safe.directory "$GITHUB_WORKSPACE"
      - uses: mamba-org/setup-micromamba@v3
        with:
          init-shell: none
          # The tests run as the user nobody, who cannot read root's home.
          micromamba-binary-path: /usr/local/bin/micromamba
          micromamba-root-path: /var/cache/micromamba
      - uses: actions/setup-go@v6
        if: matrix.stage == 'recipes'
        with:
          go-version-file: examples/drivers/go/go.mod
          cache: false
      - run: .ci/run ${{ matrix.stage }}
      - uses: actions/upload-artifact@v7
        if: failure()
        with:
          name: test-output-${{ matrix.stage }}
          path: test-output
          if-no-files-found: ignore

  image:
    name: Docker image for PostgreSQL ${{ matrix.major }}
    runs-on: ubuntu-24.04
    timeout-minutes: 15
    strategy:
      fail-fast: false
      matrix:
        major: [15, 16, 17, 18]
    steps:
      - uses: actions/checkout@v5
      - run: docker build --build-arg PG_TAG=${{ matrix.major }} --tag postgres-idempotency .
      - name: Spend a key in the image
        run: |
          docker run --detach --name db --env POSTGRES_HOST_AUTH_METHOD=trust postgres-idempotency
          # The server that initializes the database listens on no port, so this waits for the real one.
          until docker exec db pg_isready --host 127.0.0.1; do sleep 1; done
          answers=$(docker exec db psql -U postgres -XAtq -c 'CREATE EXTENSION idempotency' \
            -c "SELECT idem_once('key'), idem_once('key')")
          test "$answers" = 't|f'
