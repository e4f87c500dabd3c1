# shellcheck shell=bash
# Sourced by the other scripts: finds and installs missing system packages.

fashion_mnist=${FASHION_MNIST:-/usr/share/datasets/fashion-mnist}
missing=()

has() {
    command -v "$1" >/dev/null
}

# need PACKAGE TEST... notes the Debian package as missing unless the test succeeds.
need() {
    local package=$1
    shift
    "$@" >/dev/null 2>&1 || missing+=("$package")
}

need_fashion_mnist() {
    need dataset-fashion-mnist test -f "$fashion_mnist/train-images-idx3-ubyte.gz"
}

has_llvm() {
    local config version
    for config in "${AMPC_LLVM_CONFIG:-}" llvm-config-{19..22} llvm-config; do
        version=$("$config" --version) && ((${version%%.*} >= 19)) &&
            "$config" --link-static --libfiles x86codegen nvptxcodegen passes && return
    done
    return 1
}

# The Python that runs tests/python.
torch_python() {
    if [[ -z ${AMPC_PYTHON:-} && -x build/torch/bin/python ]]; then
        echo build/torch/bin/python
    else
        echo "${AMPC_PYTHON:-python3}"
    fi
}

has_torch() {
    "$(torch_python)" -c 'import importlib.util as util, sys
sys.exit(not all(map(util.find_spec, ["torch", "transformers", "peft"])))'
}

can_install() {
    has apt-get && { ((EUID == 0)) || has sudo; }
}

apt_get() {
    local command=(env DEBIAN_FRONTEND=noninteractive apt-get -q -o DPkg::Lock::Timeout=120 "$@")
    if ((EUID == 0)); then
        "${command[@]}" >&2
    else
        sudo "${command[@]}" >&2
    fi
}

# Where the distribution has no LLVM 19, a newer one will do.
install_from_known_lists() {
    local llvm=llvm-19-dev candidate
    for candidate in llvm-{19..22}-dev; do
        if [[ $(apt-cache show "$candidate" 2>/dev/null) ]]; then
            llvm=$candidate
            break
        fi
    done
    apt_get install -y --no-install-recommends "$@" "${missing[@]/#llvm-19-dev/$llvm}"
}

install_missing() {
    ((${#missing[@]})) || return 0
    if can_install; then
        echo "Installing ${missing[*]}" >&2
        # The package lists are fetched only if those at hand will not do. A new system has none,
        # and the quiet trial spares its user an error for each package.
        if { install_from_known_lists --simulate 2>/dev/null && install_from_known_lists; } ||
            { apt_get update; install_from_known_lists; }; then
            missing=()
            return
        fi
    fi
    echo "Please install these packages, as Debian names them, and run this again:" >&2
    echo "  ${missing[*]}" >&2
    exit 1
}
