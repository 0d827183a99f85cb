#!/bin/sh
# Installs two more servers for the tests of remote stores into build/servers: MinIO, which needs
# micromamba, and Azurite, which needs npm. Tests skip a server that is missing, unless
# TENSORLITH_ALL_SERVERS is set.
set -eu
cd "$(dirname "$0")/.."
servers=$PWD/build/servers

lacking() {
    echo "$1 could not be installed with $2." >&2
    [ -z "${TENSORLITH_ALL_SERVERS:-}" ] || exit 1
    echo "Its tests will be skipped." >&2
}

[ -x "$servers/minio/bin/minio" ] ||
    { command -v micromamba >/dev/null &&
        micromamba create -q -y -p "$servers/minio" -c conda-forge minio-server; } ||
    lacking MinIO micromamba

[ -x "$servers/azurite/node_modules/.bin/azurite-blob" ] ||
    { command -v npm >/dev/null &&
        npm install --silent --no-audit --no-fund --prefix "$servers/azurite" azurite@3.35.0; } ||
    lacking Azurite npm
