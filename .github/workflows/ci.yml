name: CI

on: [push, pull_request]

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    # The lab unpacks Debian's packages, and the old perf is Debian 12's.
    container: rust:1-bookworm
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: rustup component add clippy rustfmt
      - run: rustup target add aarch64-unknown-linux-musl armv7-unknown-linux-musleabihf thumbv7em-none-eabihf
      - run: .ci/run
