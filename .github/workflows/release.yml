# A tag such as v0.1.0 makes a draft release. A run by hand only builds.
name: release
on:
  push:
    tags: ["v*"]
  workflow_dispatch:
permissions:
  contents: read
defaults:
  run:
    shell: bash
env:
  RUSTUP_TOOLCHAIN: "1.95"

jobs:
  # Every archive embeds both, so that --via reaches either kind of node.
  node:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: |
          triple=$(rustc --print host-tuple)
          RUSTFLAGS=-Ctarget-feature=+crt-static cargo build --locked -p unwedge-node --profile node --target "$triple"
          cp "target/$triple/node/unwedge-node" "node-$(uname -m)"
      - uses: actions/upload-artifact@v4
        with: {name: "node-${{ matrix.runner }}", path: node-*, if-no-files-found: error}

  archive:
    needs: node
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, macos-15-intel, windows-2025]
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with: {python-version: "3.13"}
      - uses: actions/download-artifact@v5
        with: {pattern: node-*, merge-multiple: true, path: target/nodes}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: python release/build --embed target/nodes/*
      - uses: actions/upload-artifact@v4
        with: {name: "archive-${{ matrix.runner }}", path: target/dist/unwedge-*, if-no-files-found: error}

  draft:
    needs: archive
    if: github.ref_type == 'tag'
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    env:
      GH_TOKEN: ${{ github.token }}
      PROJECT: ${{ github.server_url }}/${{ github.repository }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/download-artifact@v5
        with: {pattern: archive-*, merge-multiple: true, path: target/dist}
      - run: rustup toolchain install "$RUSTUP_TOOLCHAIN" --profile minimal
      - run: |
          release/build --index-only --tag "$GITHUB_REF_NAME" --homepage "$PROJECT" \
            --url "$PROJECT/releases/download/$GITHUB_REF_NAME"
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes target/dist/*
