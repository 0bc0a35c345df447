# shellcheck shell=bash
# Sourced by the other scripts: where the project and its tools are.

repository=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
tools=${XDG_DATA_HOME:-$HOME/.local/share}/h5fs
venv=$tools/venv
export PATH=$venv/bin:$tools/bin:$PATH

say() {
    echo "${0##*/}: $*" >&2
}

die() {
    say "$@"
    exit 1
}

# Builds the release binary and names it in $H5FS, unless $H5FS already names one.
build() {
    if [[ -z ${H5FS:-} ]]; then
        (cd "$repository" && cargo build --release --locked)
        H5FS=$(cd "$repository" && realpath "${CARGO_TARGET_DIR:-target}/release/h5fs")
    fi
    H5FS=$(realpath "$H5FS")
    export H5FS
}
