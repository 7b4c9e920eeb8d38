#!/bin/bash
# Runs fuzz targets one after another: fuzz/run.sh SECONDS [TARGET...]. Needs cargo-fuzz.
set -euo pipefail
cd "$(dirname "$0")"
seconds=${1:?usage: fuzz/run.sh SECONDS [TARGET...]}
shift
# AddressSanitizer is a nightly feature.
export RUSTC_BOOTSTRAP=1
targets=("$@")
[ $# -gt 0 ] || mapfile -t targets < <(cargo fuzz list)
for target in "${targets[@]}"; do
    cargo fuzz build --codegen-units 16 "$target"
    # Some targets run an agent, which must not meet the user's own.
    unshare --map-root-user --net sh -c 'ip link set lo up && exec "$@"' sh \
        cargo fuzz run --codegen-units 16 "$target" -- \
        -max_total_time="$seconds" -timeout=20 -len_control=0 -verbosity=0 -print_final_stats=1
done
