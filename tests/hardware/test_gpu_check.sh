#!/usr/bin/env bash
# Runs scripts/gpu-check from a bundle under the simulator, with one step that fails and one that
# hangs. Its arguments are the build folder, and ON where there are MPI and NCCL.
set -euo pipefail
build=$(realpath "$1") has_ranks=${2:-}
root=$(dirname "$(realpath "${BASH_SOURCE[0]}")")/../..
work=$(mktemp -d "$build/gpu-check-test-XXXXXX")
trap 'rm -rf "$work"' EXIT
cd "$work"

# expect PATTERN... finds each as a line of the report.
expect() {
    for pattern; do
        grep -qE "^$pattern" gpu-report.txt || {
            echo "the report has no line like: $pattern"
            exit 1
        }
    done
}

"$root/scripts/gpu-check" --build "$build" --bundle bundle
echo "nonsense" >bundle/bench/mlp.ir
if "$build/gpusim" bundle/scripts/gpu-check --toy; then
    echo "a step failed, and the script did not"
    exit 1
fi
cat gpu-report.txt
expect 'FAILED +bench-mlp ' '.*mlp.ir:1' 'passed +bench-gpt2 ' 'SKIPPED +peers-gpt2 ' \
    'passed +gemms ' 'passed +real-large ' 'passed +real-qlora ' 'passed +tf32 ' \
    '.* ms in branches' '[0-9]+ passed, 1 failed'
"$build/gpusim" --devices 1 bundle/scripts/gpu-check --toy --report one.txt ranks scaling
if [[ $has_ranks == ON ]]; then
    expect 'passed +nccl ' 'passed +scaling ' '2 GPUs train [0-9.]+ times' 'passed +ranks ' \
        '[0-9]+ passed, 1 failed, 17 skipped'
    mv one.txt gpu-report.txt
    expect 'passed +ranks ' 'Both ranks are on one GPU' 'SKIPPED +scaling .*only one GPU'
fi

# The simulator holds bad PTX against the run, so the script leaves this check out.
"$build/gpusim" bundle/build/gpu_checker bad-ptx >gpu-report.txt && exit 1
expect 'ok +bad-ptx'

# Nothing ever writes to the pipe.
rm bundle/bench/mlp.ir
mkfifo bundle/bench/mlp.ir
"$build/gpusim" bundle/scripts/gpu-check --toy --limit 1 bench-mlp peers && exit 1
expect 'FAILED +bench-mlp .*time limit' 'SKIPPED +race-smollm2 '
