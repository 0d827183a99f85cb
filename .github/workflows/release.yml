# A tag builds and checks the wheel, and leaves a draft release for the owner to publish.
name: release

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

jobs:
  build:
    runs-on: ubuntu-24.04
    permissions:
      contents: read
    steps:
      - uses: actions/checkout@v4
      - uses: mamba-org/setup-micromamba@v2
      - name: Check that the tag is the version
        if: github.ref_type == 'tag'
        run: grep -F "define TL_VERSION \"${GITHUB_REF_NAME#v}\"" include/tensorlith/common.h
      - run: make wheel
      - run: pipx run build --sdist
      - name: Check the wheel
        run: |
          sudo git config --global --add safe.directory '*'
          sudo apt-get update
          sudo env "PATH=$PATH" "WHEEL=$(echo dist/*.whl)" scripts/check_installs.sh wheel symbols sdist
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  draft:
    if: github.ref_type == 'tag'
    needs: build
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - run: gh release create "$GITHUB_REF_NAME" --repo "$GITHUB_REPOSITORY" --draft ./*.whl ./*.tar.gz
        env:
          GH_TOKEN: ${{ github.token }}
