#!/bin/sh
# ./try                 runs a CUDA kernel in a container
# ./try ARGUMENT...     runs this copy of brolga, as in: ./try run gpu.toml -- nvidia-smi
set -eu
here=$(cd "$(dirname "$0")" && pwd -P)
case $here in *[\'\",:]* | *'$'*)
  echo "error: Podman cannot run from $here; move it to a path with no quotes, \$, commas or colons" >&2
  exit 1
  ;;
esac

patch_programs() {
  while read -r program; do
    "$here/glibc/loader" --library-path "$here/glibc:$here/lib" "$here/glibc/patchelf" "$@" \
      "$here/$program"
  done <"$here/glibc/programs"
}

if [ "$(cat "$here/patched-for" 2>/dev/null)" != "$here" ]; then
  # An RPATH also serves the libraries' own dependencies. crun runs from memory, and has no $ORIGIN.
  patch_programs --force-rpath --set-rpath "$here/lib"
  # The host's glibc knows the host's users, so it is used unless it is older than the programs'.
  needed=$(cat "$here/glibc/version")
  hosts=$(getconf GNU_LIBC_VERSION 2>/dev/null || echo "glibc 2.0")
  if [ "${hosts##*.}" -lt "${needed##*.}" ]; then
    cp "$here"/glibc/lib*.so.* "$here/lib/"
    patch_programs --set-interpreter "$here/glibc/loader"
  fi
  mkdir -p "$here/etc"
  cat >"$here/etc/brolga.toml" <<END
[podman]
path = '$here/libexec/brolga/podman'
runtime = '$here/libexec/brolga/crun'
options = ['--conmon=$here/libexec/brolga/conmon']
END
  cat >"$here/gpu.toml" <<END
image = '$here/gpu.sqsh'
annotations = { "nvidia.enabled" = "true" }
END
  echo "$here" >"$here/patched-for"
fi

export BROLGA_CONFIG_DIR="$here/etc" EDF_IMAGESTORE="${EDF_IMAGESTORE:-$here/store}"
[ $# -gt 0 ] || set -- run "$here/gpu.toml" -- cuda-kernel
exec "$here/bin/brolga" "$@"
