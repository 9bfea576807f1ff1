# docs/releasing.md describes what this publishes.
name: Release

on:
  push:
    tags: ["v[0-9]*"]

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    strategy:
      matrix:
        python: ["3.11", "3.14"]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: make test lint

  plugin:
    runs-on: ${{ matrix.system }}
    timeout-minutes: 15
    strategy:
      matrix:
        system: [macos-latest, windows-latest, ubuntu-24.04-arm]
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.14"
      - run: python -m pip install .
      - run: kubectl-kiwi --version
      - name: Load every command
        run: |
          python -c 'import pkgutil, kiwi_operator.plugin as plugin
          for one in pkgutil.walk_packages(plugin.__path__, "kiwi_operator.plugin."):
              __import__(one.name)'

  publish:
    needs: [test, plugin]
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    permissions:
      contents: write
      packages: write
    steps:
      - uses: actions/checkout@v5
        with:
          persist-credentials: false
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"

      - name: Check the tag and choose the names
        run: |
          version=$(sed -n 's/^version = "\(.*\)"$/\1/p' pyproject.toml)
          if [[ $GITHUB_REF_NAME != "v$version" ]]; then
            echo "::error::The tag is $GITHUB_REF_NAME, but pyproject.toml has version $version."
            exit 1
          fi
          # Registries take only lower case.
          printf '%s\n' "VERSION=$version" "IMAGE=ghcr.io/${GITHUB_REPOSITORY,,}" >>"$GITHUB_ENV"

      - name: Build the files
        run: |
          make dist IMAGE="$IMAGE"
          cd dist
          sha256sum -- * >"$RUNNER_TEMP/SHA256SUMS"
          mv "$RUNNER_TEMP/SHA256SUMS" .

      - name: Build the image
        run: |
          docker build --tag "$IMAGE:$VERSION" \
            --label "org.opencontainers.image.source=$GITHUB_SERVER_URL/$GITHUB_REPOSITORY" \
            --label "org.opencontainers.image.revision=$GITHUB_SHA" \
            --label "org.opencontainers.image.version=$VERSION" .
          docker run --rm --read-only --network none "$IMAGE:$VERSION" kiwi-operator --version
          docker run --rm --read-only --network none --tmpfs /tmp "$IMAGE:$VERSION" \
            kiwi-store init /tmp/store --instances 2

      # The image goes first, so that nothing public names an image that is missing.
      - name: Publish the image and the charts
        env:
          TOKEN: ${{ github.token }}
        run: |
          docker login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          helm registry login ghcr.io --username "$GITHUB_ACTOR" --password-stdin <<<"$TOKEN"
          docker push "$IMAGE:$VERSION"
          for chart in dist/*.tgz; do
            helm push "$chart" "oci://$IMAGE/charts"
          done

      - name: Publish the release
        env:
          GH_TOKEN: ${{ github.token }}
        run: |
          {
            echo "The image is \`$IMAGE:$VERSION\`. The charts are under \`oci://$IMAGE/charts\`."
            echo
            echo "[Changes and upgrade steps]($GITHUB_SERVER_URL/$GITHUB_REPOSITORY/blob/$GITHUB_REF_NAME/CHANGELOG.md)"
          } | gh release create "$GITHUB_REF_NAME" dist/* --repo "$GITHUB_REPOSITORY" \
            --verify-tag --title "$VERSION" --notes-file -
