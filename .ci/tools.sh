# What the scripts in this folder share: installing Debian packages, and the tools that build for other systems.
# Source it from the project's root. It installs nothing until one of its functions is called.
# shellcheck shell=bash disable=SC2034

export PATH="$PATH:/usr/sbin:/sbin"
target=$(realpath -m "${CARGO_TARGET_DIR:-target}")
# Where the tools for other systems are installed.
cross=$target/cross
# Where the builds for other systems go.
cross_target=$cross/build

# Each entry is a program that the tests run, followed by the packages that bring it.
test_programs=(
  "npm nodejs npm"
  "/usr/bin/python3 python3"
  "strace strace"
  "systemd-analyze systemd"
  "pgrep procps"
  "unshare util-linux"
  "script bsdutils"
)
test_programs_for_root=(
  "losetup mount"
  "mkfs.ext4 e2fsprogs"
  "mkfs.xfs xfsprogs"
  "mkfs.btrfs btrfs-progs"
  "mkfs.exfat exfatprogs"
  "mount.exfat-fuse exfat-fuse"
  "mkfs.ntfs ntfs-3g"
  "fusermount3 fuse3"
  "bindfs bindfs"
)

fail() {
  echo "$0: $*" >&2
  exit 1
}

install_packages() {
  ((EUID == 0)) || fail "install these packages first: sudo apt-get install $*"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -y -qq --no-install-recommends "$@"
}

# Each argument is a program, followed by the packages that bring it: "npm nodejs npm".
need_programs() {
  local entry words missing=()
  for entry in "$@"; do
    read -ra words <<<"$entry"
    command -v "${words[0]}" >/dev/null || missing+=("${words[@]:1}")
  done
  if ((${#missing[@]})); then
    install_packages "${missing[@]}"
  fi
}

make_python_environment() {
  python3 -c 'import venv, ensurepip' 2>/dev/null || install_packages python3 python3-venv
  python3 -m venv "$1"
}

# Afterwards `cargo COMMAND -Zbuild-std --target TARGET` works for any target, since it compiles the standard library.
# It allows unstable features, so call it in a subshell if a native build follows.
use_cross_rust() {
  local sysroot
  sysroot=$(rustc --print sysroot)
  # Build scripts watch this variable, so in one folder the native build and this one would keep undoing each other.
  export RUSTC_BOOTSTRAP=1 CARGO_TARGET_DIR=$cross_target
  if [[ -d $sysroot/lib/rustlib/src ]]; then
    return
  fi
  if ! [[ -d $cross/tc/lib/rustlib/src && $("$cross/tc/bin/rustc" --version) == "$(rustc --version)" ]]; then
    copy_rust_with_source "$sysroot"
  fi
  export PATH="$cross/tc/bin:$PATH"
}

# The machine's own toolchain is left as it is.
copy_rust_with_source() {
  local sysroot=$1 version
  command -v micromamba >/dev/null || fail "the standard library's source is missing: rustup component add rust-src"
  version=$(rustc --version | cut -d ' ' -f 2)
  rm -rf "$cross/conda" "$cross/tc"
  micromamba create --yes --quiet --no-deps --prefix "$cross/conda" --override-channels --channel conda-forge \
    "rust-src=$version"
  mkdir "$cross/tc"
  cp -a "$sysroot/bin" "$sysroot/lib" "$cross/tc"
  mv "$cross/conda/lib/rustlib/src" "$cross/tc/lib/rustlib"
}

# Afterwards `cargo-zigbuild` can stand in for `cargo`. Zig compiles the C code for musl and macOS, and brings musl.
use_zig() {
  use_cross_rust
  [[ -x $cross/zig/bin/pip ]] || make_python_environment "$cross/zig"
  "$cross/zig/bin/pip" install --quiet --disable-pip-version-check ziglang==0.17.1 cargo-zigbuild==0.24.1
  export PATH="$cross/zig/bin:$PATH"
}

# Afterwards cargo builds for x86_64-pc-windows-gnu.
use_mingw() {
  use_cross_rust
  need_programs "x86_64-w64-mingw32-gcc gcc-mingw-w64-x86-64-win32"
}

# No Apple SDK is at hand, so the code for macOS can be checked, and not linked.
lint_for_macos() (
  use_zig
  cargo-zigbuild clippy --locked -Zbuild-std --target aarch64-apple-darwin -- -D warnings
)

lint_for_windows() (
  use_mingw
  cargo clippy --locked -Zbuild-std --target x86_64-pc-windows-gnu -- -D warnings
)
