# The full matrix, compared with the record and published. docs/nightly.md describes it.
name: nightly

on:
  schedule:
    - cron: "23 2 * * *"
  workflow_dispatch:
    inputs:
      gpu:
        description: Also run ort-cuda, on a self-hosted runner labelled gpu
        type: boolean
        default: false

permissions:
  contents: read

concurrency:
  group: nightly

jobs:
  matrix:
    name: torch ${{ matrix.torch }}, shard ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        torch: ["1.8.0", "1.12.1", "2.0.1", "2.6.0", "2.9.1", "2.13.0", "2.16.0", "latest"]
        shard: [1, 2]
    env:
      SHARDS: 2
      SHARD: ${{ matrix.shard }}
      TORCH: ${{ matrix.torch }}
      NAME: ${{ matrix.torch != 'latest' && 'pinned-' || '' }}${{ matrix.torch }}-${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: .github/scripts/run-part "$NAME" --torch "$TORCH" --shard "$SHARD/$SHARDS"
      - uses: actions/upload-artifact@v6
        with:
          name: run-${{ env.NAME }}
          path: runs
          overwrite: true

  atlas:
    name: atlas on torch ${{ matrix.torch }}, shard ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        torch: ["2.13.0", "2.16.0"]
        shard: [1, 2, 3, 4]
    env:
      SHARDS: 4
      SHARD: ${{ matrix.shard }}
      TORCH: ${{ matrix.torch }}
      NAME: pinned-atlas-${{ matrix.torch }}-${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: .github/scripts/run-part "$NAME" op model --torch "$TORCH" --shard "$SHARD/$SHARDS"
      - uses: actions/upload-artifact@v6
        with:
          name: run-${{ env.NAME }}
          path: runs
          overwrite: true

  zoo:
    name: zoo, shard ${{ matrix.shard }}
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    strategy:
      fail-fast: false
      matrix:
        shard: [1, 2, 3, 4]
    env:
      SHARDS: 4
      SHARD: ${{ matrix.shard }}
      NAME: zoo-${{ matrix.shard }}
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      # A shard has models of all three of the zoo's stacks, which the promised 14 GB do not hold.
      - run: .github/scripts/make-room
      - run: .github/scripts/run-part "$NAME" zoo --fix --fix-time 5m --shard "$SHARD/$SHARDS"
      - uses: actions/upload-artifact@v6
        with:
          name: run-${{ env.NAME }}
          path: runs
          overwrite: true

  slow-tests:
    runs-on: ubuntu-24.04
    timeout-minutes: 180
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      # These tests keep several torch stacks and a torch of their own, which the promised 14 GB do not hold.
      - run: .github/scripts/make-room
      - run: make test-slow PYTHON=python

  # In the matrix, ortmodule covers its matrix_families in stacks.toml.
  ortmodule:
    runs-on: ubuntu-24.04
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: .github/scripts/run-part pinned-ortmodule --runtime ortmodule
      - uses: actions/upload-artifact@v6
        with:
          name: run-ortmodule
          path: runs
          overwrite: true

  gpu:
    if: inputs.gpu || vars.EVERYSHAPE_GPU == 'true'
    runs-on: [self-hosted, linux, gpu]
    timeout-minutes: 120
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - run: .github/scripts/run-part gpu --runtime ort-cuda
      - uses: actions/upload-artifact@v6
        with:
          name: run-gpu
          path: runs
          overwrite: true

  publish:
    needs: [matrix, atlas, zoo, ortmodule, gpu]
    if: ${{ !cancelled() }}
    runs-on: ubuntu-24.04
    timeout-minutes: 20
    steps:
      - uses: actions/checkout@v5
      - uses: ./.github/actions/install
      - uses: actions/cache@v5
        with:
          path: runs/_kept
          key: kept-${{ github.run_id }}-${{ github.run_attempt }}
          restore-keys: kept-
      - uses: actions/download-artifact@v7
        with:
          pattern: run-*
          path: runs
          merge-multiple: true
      - run: .github/scripts/publish reports >> "$GITHUB_STEP_SUMMARY"
      - uses: actions/upload-artifact@v6
        with:
          name: tonight
          path: runs/_merged/tonight
          overwrite: true
      - uses: actions/upload-pages-artifact@v5
        with:
          path: site

  deploy:
    needs: publish
    if: ${{ !cancelled() && needs.publish.result == 'success' }}
    runs-on: ubuntu-24.04
    timeout-minutes: 10
    permissions:
      pages: write
      id-token: write
    environment:
      name: github-pages
      url: ${{ steps.pages.outputs.page_url }}
    steps:
      - id: pages
        uses: actions/deploy-pages@v5
