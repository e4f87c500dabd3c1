# shellcheck shell=bash
# The steps of scripts/gpu-check, which sets these variables. Each step runs in a shell of its own,
# which ends at its first failure.
declare root build toy

# The status of a step that could not run, whose last line says why.
readonly skip_status=77

# In order, each with its time limit in seconds. The step NAME-X is the function step_NAME, given X.
# shellcheck disable=SC2034
steps=(machine:20 ptx:30 bad_ptx:20 gemms:40 own_gemms:30 replay:20 overflow:20 device_memory:20
    nccl:40 sanitizer:60 ops:90 conformance:150 ranks:240 bench-tiny:20 bench-mlp:20 bench-wide:25
    bench-convnet:25 bench-gpt:40 bench-gpt2:120 scaling:180 peers:400)

skip() {
    echo "$1"
    exit $skip_status
}

has() {
    command -v "$1" >/dev/null
}

# Runs a command, and leaves what it printed in `output`. Skips where that says that the build or
# the machine lacks MPI or NCCL.
run_if_able() {
    local lack='built without (MPI|NCCL)|(MPICH|NCCL [0-9]+) is not installed' status=0
    # On the way to the report too, in case the command hangs.
    output=$("$@" 2>&1 | while IFS= read -r line; do
        echo "$line"
        echo "$line" >&2
    done) || status=$?
    [[ ! $output =~ $lack ]] || skip "ampc says: ${BASH_REMATCH[0]}"
    return $status
}

need_python() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 10))' 2>/dev/null ||
        skip "Python 3.10 was not found"
}

# Sets `gpus` and `mpirun`, or skips.
need_ranks() {
    gpus=$("$build/gpu_checker" count | awk '/GPUs$/ { print $1 }')
    ((gpus > 1)) || skip "there is only one GPU"
    mpirun=$(command -v mpirun.mpich || command -v mpiexec.hydra) ||
        skip "MPICH's mpirun was not found"
    [[ ! $toy ]] || gpus=2
}

step_machine() {
    uname -srm
    grep -m 1 'model name' /proc/cpuinfo || true
    if has nvidia-smi; then
        nvidia-smi --query-gpu=name,driver_version,memory.total --format=csv || true
    fi
    "$build/ampc" --version
}

step_ptx() {
    "$build/gpu_checker" load
}

step_bad_ptx() {
    [[ ! $toy ]] || skip "the simulator fails any run that loads bad PTX"
    "$build/gpu_checker" bad-ptx
}

step_gemms() {
    "$build/gpu_checker" "ops:products_${toy:+f16}*"
}

step_own_gemms() {
    "$build/gpu_checker" "own-gemms:products_${toy:+bf16}*"
}

step_replay() {
    "$build/gpu_checker" replay
}

step_overflow() {
    "$build/gpu_checker" overflow
}

step_device_memory() {
    "$build/gpu_checker" device-memory
}

step_nccl() {
    run_if_able "$build/gpu_checker" nccl
}

step_sanitizer() {
    [[ ! $toy ]] || skip "compute-sanitizer needs a real GPU"
    PATH=$PATH:/usr/local/cuda/bin
    has compute-sanitizer || skip "compute-sanitizer was not found"
    local tool status=0
    for tool in memcheck racecheck synccheck; do
        compute-sanitizer --tool $tool --error-exitcode 1 \
            "$build/gpu_checker" device-memory ops:long_reductions || status=1
    done
    return $status
}

step_ops() {
    "$build/gpu_checker" "ops:${toy:+by_value}*"
}

# The cases hold PyTorch's results on a CPU.
step_conformance() {
    need_python
    local cases=("$root"/tests/conformance/cases/*) precisions=(f32 f16 bf16) precision
    if [[ $toy ]]; then
        cases=("$root/tests/conformance/cases/token_weights")
    fi
    if [[ $("$build/gpu_checker" load) == *"compute capability 7."* ]]; then
        echo "SKIP  bf16: this GPU has none"
        precisions=(f32 f16)
    fi
    local jobs=() job status=0
    for precision in "${precisions[@]}"; do
        python3 "$root/tests/conformance/check.py" "$build/ampc" --device cuda \
            --precision "$precision" "${cases[@]}" &
        jobs+=($!)
    done
    for job in "${jobs[@]}"; do
        wait "$job" || status=1
    done
    return $status
}

# A case runs where its windows divide among the ranks, which on two they all do.
step_ranks() {
    need_ranks
    need_python
    local cases=("$root"/tests/conformance/cases/*) most=2
    local check=(python3 "$root/tests/conformance/check.py" "$build/ampc" --device cuda
        --precision f16 --mpirun "$mpirun")
    [[ ! $toy ]] || cases=("$root/tests/conformance/cases/token_weights")
    while ((2 * most <= gpus && most < 32)); do
        most=$((2 * most))
    done
    echo "2 ranks"
    run_if_able "${check[@]}" --ranks 2 "${cases[@]}"
    echo "$most ranks, with a sharded optimizer"
    "${check[@]}" --ranks $most --shard "${cases[@]}"
}

# Sets `gpt2` to the arguments for GPT-2 124M, or a toy of it.
choose_gpt2() {
    gpt2=("$root/models/gpt2.ir")
    [[ ! $toy ]] || gpt2+=(-D "time=2" -D "positions=2" -D "vocab=4" -D "width=4" -D "heads=1"
        -D "layers=1" -D "accumulate=1")
}

step_bench() {
    local model=("$root/bench/$1.ir")
    if [[ $1 == gpt2 ]]; then
        choose_gpt2
        model=("${gpt2[@]}")
    elif [[ $toy ]]; then
        # Most have no size to turn down, and all take the same path.
        "$build/ampc" "${model[@]}" --emit ir >/dev/null
        skip "it compiles, and is too large to simulate"
    fi
    "$build/ampc" bench "${model[@]}" --device cuda
}

# Each rank keeps its rows, so a window should take as long on all GPUs as on one.
step_scaling() {
    need_ranks
    choose_gpt2
    local ranks times=()
    for ranks in "$gpus" 1; do
        run_if_able "$mpirun" -n "$ranks" "$build/ampc" bench "${gpt2[@]}" --device cuda
        times+=("$(awk '$1 == "fused" && $3 == "ms" { print $2 }' <<<"$output")")
    done
    awk -v gpus="$gpus" -v all="${times[0]}" -v one="${times[1]}" 'BEGIN {
        printf "%d GPUs train %.2f times the rows per second of one\n", gpus, gpus * one / all
    }'
}

step_peers() {
    [[ ! $toy ]] || skip "PyTorch and JAX need a real GPU"
    python3 -c 'import torch' 2>/dev/null || python3 -c 'import jax, optax' 2>/dev/null ||
        skip "python3 has neither PyTorch nor JAX with optax"
    local name
    for name in tiny gpt2; do
        python3 "$root/bench/compare.py" --ampc "$build/ampc" --device cuda --rounds 3 \
            --workloads $name -o gpu-peers-$name
    done
}
