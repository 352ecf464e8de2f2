# What the scripts in this folder share. Sourcing it enters the project's root.
# shellcheck shell=bash

cd "$(dirname "$(realpath "${BASH_SOURCE[0]}")")/.." || exit 1

product_packages=(
    ccache clang-19 lld-19 cmake ninja-build pkgconf protobuf-compiler fuse3 dpkg-dev file
    libcli11-dev libcurl4-openssl-dev libfabric-dev libfmt-dev libfuse3-dev libprotobuf-dev
    librocksdb-dev libsodium-dev libspdlog-dev libtomlplusplus-dev liburing-dev libxxhash-dev
    libpugixml-dev libssl-dev nlohmann-json3-dev
    libmicrohttpd-dev prometheus-cpp-dev
)
test_packages=(
    libgmock-dev libgtest-dev
    clang-format-19 clang-tidy-19 libclang-19-dev llvm-19-dev flake8 mypy shellcheck
    acl attr e2fsprogs etcd-server fio git openssl procps prometheus rsync
    python3-pytest python3-pytest-xdist
    man-db python3-pip python3-setuptools python3-wheel systemd zsh
    ibverbs-providers iproute2 kmod qemu-system-x86
)
# From conda-forge, for the tests of the Python package.
pytorch_packages=("pytorch-cpu>=2.10" "safetensors>=0.7" numpy webdataset "pytest>=8.4")

step() { printf '\n== %s\n' "$*"; }

die() {
    printf '%s: %s\n' "${0##*/}" "$*" >&2
    exit 1
}

# Prints the comment at the top of the script, and exits with the given status.
usage() {
    sed -n '2,/^[^#]/s/^# \{0,1\}//p' "tools/${0##*/}" >&$(($1 == 0 ? 1 : 2))
    exit "$1"
}

is_installed() { [[ $(dpkg-query -W -f '${db:Status-Status}\n' "$1" 2>/dev/null) == installed* ]]; }

apt_get() {
    ((EUID == 0)) || command -v sudo >/dev/null ||
        die "there is no sudo here. As root, run: apt-get update && apt-get $*"
    as_root env DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 "$@"
}

as_root() { if ((EUID == 0)); then "$@"; else sudo "$@"; fi; }

stop_service() {
    if [[ -d /run/systemd/system ]]; then
        as_root systemctl disable --quiet --now "$1.service" || true
    else
        as_root invoke-rc.d --quiet "$1" stop || true
        as_root update-rc.d "$1" disable || true
    fi
}

install_packages() {
    if ! command -v dpkg-query >/dev/null; then
        echo "This is not Debian. Going on, in the hope that it has the like of: $*"
        return
    fi
    local package missing=()
    for package; do is_installed "$package" || missing+=("$package"); done
    ((${#missing[@]} > 0)) || return 0

    step "Installing ${missing[*]}"
    if ((EUID == 0)) || command -v sudo >/dev/null; then apt_get update; fi
    apt_get install -y --no-install-recommends "${missing[@]}"
    # These start a service for the whole machine, which nobody asked for. We start our own.
    for package in "${missing[@]}"; do
        [[ $package != etcd-server && $package != prometheus ]] || stop_service "${package%-server}"
    done
}

install_product_packages() { install_packages "${product_packages[@]}"; }

install_test_packages() {
    install_packages "${product_packages[@]}" "${test_packages[@]}"
    # The Soft-RoCE guest's kernel is fetched through apt's lists, which images often ship without.
    if command -v apt-cache >/dev/null && ! apt-cache show "linux-image-$(dpkg --print-architecture)" &>/dev/null; then
        apt_get update
    fi
}

# Installs packages from conda-forge in an environment that is named after a program of theirs,
# and prints that program's path. All of the user's checkouts share the environments.
conda_program() {
    local prefix=${XDG_CACHE_HOME:-$HOME/.cache}/weft/$1 program=$1
    shift
    if [[ $(cat "$prefix/.packages" 2>/dev/null) != "$*" ]]; then
        command -v micromamba >/dev/null || return
        step "Installing $* in $prefix" >&2
        rm -rf "$prefix"
        micromamba create -q -y -p "$prefix" --override-channels -c conda-forge "$@" >&2 || return
        echo "$*" >"$prefix/.packages"
    fi
    echo "$prefix/bin/$program"
}

pytorch_python() { conda_program python "${pytorch_packages[@]}"; }
minio_program() { conda_program minio "minio-server>=2025.01"; }

# libfabric's headers are a package of their own, which some mirrors of the channel lack.
newest_fusermount() {
    local packages=("libfabric>=2.6" "libfuse3>=3.18")
    if micromamba create -q --dry-run -n weft --override-channels -c conda-forge \
        "${packages[@]}" libfabric-devel &>/dev/null; then
        packages+=(libfabric-devel)
    fi
    conda_program fusermount3 "${packages[@]}"
}

# Configures build/, afresh if it was made for another place or compiler.
configure() {
    cmake --preset release --log-level=WARNING "$@" &>/dev/null ||
        cmake --preset release --log-level=WARNING --fresh "$@"
}

# Every file of ours that can hold code, a line each.
source_files() {
    find .ci client common meta server tests tools -name __pycache__ -prune -o -type f -print | sort
}
