name: Release

on:
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  package:
    strategy:
      matrix:
        runner: [ubuntu-24.04, ubuntu-24.04-arm]
    runs-on: ${{ matrix.runner }}
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - run: rustup toolchain install 1.95 --profile minimal && rustup default 1.95
      - run: rustup target add "$(uname -m)-unknown-linux-musl"
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
      - run: infra/package
      - name: Check that the tag is the version
        run: test "v$(dist/bin/talos-reconciler --version | cut -d ' ' -f 2)" = "$GITHUB_REF_NAME"
      - name: Initialise a Node with each artifact
        run: TALOS_RECONCILER_BIN_DIR="$PWD/dist/bin" cargo test --workspace --locked --test e2e artifacts
      - uses: actions/upload-artifact@v4
        with:
          name: ${{ matrix.runner }}
          path: |
            dist/talos-reconciler-*
            dist/SHA256SUMS-*
          if-no-files-found: error

  draft:
    needs: package
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/download-artifact@v5
        with:
          path: dist
          merge-multiple: true
      - run: helm package infra/chart --destination dist
      - run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --generate-notes dist/*
        env:
          GH_TOKEN: ${{ github.token }}
      - name: Publish the chart as an OCI artifact
        if: vars.CHART_REPOSITORY != ''
        run: |
          helm registry login "${REPOSITORY%%/*}" --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm push "dist/talos-reconciler-${GITHUB_REF_NAME#v}.tgz" "oci://$REPOSITORY"
        env:
          REPOSITORY: ${{ vars.CHART_REPOSITORY }}
          TOKEN: ${{ secrets.REGISTRY_TOKEN || github.token }}
