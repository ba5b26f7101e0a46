name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  macos:
    strategy:
      matrix:
        include:
          - {arch: arm64, target: aarch64-apple-darwin}
          - {arch: amd64, target: x86_64-apple-darwin}
    runs-on: macos-15
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal --target ${{ matrix.target }} && rustup default 1.95
      - run: cargo build --release --locked --target ${{ matrix.target }} --package talos-reconciler
      - run: tar -czf talos-reconciler-darwin-${{ matrix.arch }}.tar.gz LICENSE -C target/${{ matrix.target }}/release talos-reconciler
      - uses: actions/upload-artifact@v4
        with:
          name: darwin-${{ matrix.arch }}
          path: talos-reconciler-darwin-*
          if-no-files-found: error

  linux:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - name: Check that the tag is the version
        run: source infra/lib.sh && test "v$version" = "$GITHUB_REF_NAME"
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - name: Check for advisories
        run: source infra/lib.sh && provide cargo-deny=0.19 && cargo deny --locked check advisories
      - run: sudo apt-get update --quiet && .ci/release
      - uses: actions/upload-artifact@v4
        with:
          name: linux
          path: |
            dist/talos-reconciler-*
            dist/SHA256SUMS-*
          if-no-files-found: error

  # It alone can write and sign, and it runs no dependency's code.
  publish:
    needs: [macos, linux]
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    permissions:
      contents: write
      id-token: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: |
          docker login "${REGISTRY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          infra/publish "${REGISTRY,,}" --keyless --from dist
        env:
          REGISTRY: ${{ vars.REGISTRY || format('ghcr.io/{0}', github.repository) }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/release/*
        env:
          GH_TOKEN: ${{ github.token }}
