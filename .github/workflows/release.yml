# Builds the wheels and the source package for a version tag, and attaches them to a draft release.
name: release
on:
  push:
    tags: ["v*"]
permissions:
  contents: read

jobs:
  wheel:
    strategy:
      fail-fast: false
      matrix:
        os: [ubuntu-24.04, ubuntu-24.04-arm, macos-15, windows-2025]
    runs-on: ${{ matrix.os }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version: "3.11"}
      - uses: PyO3/maturin-action@v1
        with: {args: --release --locked --out dist, manylinux: "2_28", rust-toolchain: "1.95"}
      - name: Guard an agent with it
        shell: bash
        run: |
          python -m pip install "$(ls dist/*.whl)[langchain]"
          gate --version
          python -m examples.frameworks.langgraph_agent
      - uses: actions/upload-artifact@v4
        with: {name: "${{ matrix.os }}", path: dist}

  release:
    needs: wheel
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/checkout@v4
      - uses: actions/download-artifact@v4
        with: {path: dist, merge-multiple: true}
      - uses: PyO3/maturin-action@v1
        with: {command: sdist, args: --out dist, rust-toolchain: "1.95"}
      - run: gh release create "$GITHUB_REF_NAME" dist/* --draft --notes-file CHANGELOG.md
        env:
          GH_TOKEN: ${{ github.token }}
