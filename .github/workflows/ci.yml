name: CI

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
  test:
    runs-on: ubuntu-latest
    timeout-minutes: 45
    # The packages of .ci/run are Debian's, and the tests of tracepoints and of whole CPUs need root.
    container:
      image: rust:1.95-bookworm
      options: --privileged --init
    steps:
      - uses: actions/checkout@v4
      - name: Let ordinary users profile, as some tests do
        run: echo 2 >/proc/sys/kernel/perf_event_paranoid
      - run: .ci/run
