name: Archives

on:
  push:
    tags: ["v*"]
  workflow_dispatch:

permissions:
  contents: read

jobs:
  archive:
    runs-on: ubuntu-24.04
    timeout-minutes: 45
    strategy:
      fail-fast: false
      matrix:
        include:
          - { platform: linux-x86_64, docker: linux/amd64, images: "redis:7.0 redis:8" }
          - { platform: linux-x86_64-musl, docker: linux/amd64, images: "redis:7.0-alpine redis:8-alpine" }
          - { platform: linux-aarch64, docker: linux/arm64, images: "redis:7.0 redis:8" }
    env:
      PLATFORM: ${{ matrix.platform }}
      DOCKER_DEFAULT_PLATFORM: ${{ matrix.docker }}
      IMAGES: ${{ matrix.images }}
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: docker/setup-qemu-action@v3
      - name: Package
        run: scripts/check-package --no-run "$(scripts/package --platform "$PLATFORM")"
      - name: Run the module and the tool in the official images
        run: |
          mkdir unpacked
          tar -xzf dist/cacheguard-*.tar.gz --strip-components=1 -C unpacked
          for image in $IMAGES; do
            docker build --build-arg BASE="$image" --tag cacheguard unpacked
            docker run --detach --name cache cacheguard
            timeout 60 sh -c 'until docker exec cache redis-cli ping; do sleep 1; done' || docker logs cache
            docker exec cache redis-cli CG.GET product:1 | grep -x load
            docker exec cache cacheguard metrics | grep -c '^cacheguard_'
            docker rm --force cache
          done
      - uses: actions/upload-artifact@v4
        with:
          name: cacheguard-${{ matrix.platform }}
          path: dist/*.tar.gz
          if-no-files-found: error
