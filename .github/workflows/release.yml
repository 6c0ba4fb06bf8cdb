---
# Pushing a tag vX.Y.Z makes a draft release. CONTRIBUTING.md has the steps.
name: Release

"on":
  push:
    tags: ["v*"]

permissions:
  contents: read

jobs:
  packages:
    runs-on: ubuntu-24.04
    timeout-minutes: 90
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Build the packages
        run: make release RELEASE="$GITHUB_REF_NAME"
      - name: Test
        run: make test
      - name: Install each way, and roll out
        run: .venv/bin/pytest -q tests/integration/test_installs.py
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist

  images:
    needs: packages
    if: vars.REGISTRY != ''
    runs-on: ubuntu-24.04
    env:
      REGISTRY: ${{ vars.REGISTRY }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - name: Log in
        env:
          REGISTRY_USER: ${{ secrets.REGISTRY_USER }}
          REGISTRY_PASSWORD: ${{ secrets.REGISTRY_PASSWORD }}
        run: |
          for program in docker "helm registry"; do
            printenv REGISTRY_PASSWORD | $program login --username "$REGISTRY_USER" --password-stdin "${REGISTRY%%/*}"
          done
      - name: Push the images and the chart
        run: make images push BUILDER=docker

  draft:
    needs: packages
    runs-on: ubuntu-24.04
    permissions:
      contents: write
    steps:
      - uses: actions/download-artifact@v4
        with:
          name: dist
      - name: Draft the release
        env:
          GH_TOKEN: ${{ github.token }}
          GH_REPO: ${{ github.repository }}
        run: gh release create "$GITHUB_REF_NAME" --draft --verify-tag --notes-file NOTES.md ./*.whl ./*.tar.gz SHA256SUMS
