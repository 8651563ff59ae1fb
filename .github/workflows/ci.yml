name: CI

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  ci:
    # The image has Rust, a JDK and conda, and its redis-server package is 7.0, the oldest supported.
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v4
        with:
          persist-credentials: false
      - uses: actions/cache@v4
        with:
          path: |
            ~/.cargo/registry
            ~/.cache/cacheguard
            ~/.cache/go-build
            ~/.cache/pip
            ~/.m2/repository
            ~/.npm
            ~/go/pkg/mod
            target
          key: ${{ runner.os }}-${{ hashFiles('Cargo.lock', 'scripts/lib/conda.sh', 'packaging/requirements.txt', 'clients/*/go.sum', 'clients/*/package-lock.json', 'clients/*/pom.xml', 'clients/*/requirements.txt') }}
      - name: Make way for MariaDB, which conflicts with the image's MySQL
        run: |
          sudo apt-get purge -y 'mysql-server*' 'mysql-client*'
          sudo rm -rf /var/lib/mysql
      - name: Lint, test on three servers, and package
        run: .ci/run
      - uses: actions/upload-artifact@v4
        with:
          name: cacheguard
          path: |
            dist/*.tar.gz
            dist/clients
          if-no-files-found: error
