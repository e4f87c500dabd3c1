# shellcheck shell=bash
# The steps of scripts/gpu-check, which sets these variables. Each step runs in a shell of its own,
# which ends at its first failure.
declare root build toy scratch

# The status of a step that could not run, whose last line says why.
readonly skip_status=77

# The three parts, with the most telling steps first. Each step has its time limit in seconds. The
# step NAME-X is the function step_NAME, given X.
# shellcheck disable=SC2034
{
    values=(machine ptx bad_ptx real-large real-gpt2 real-resnet18 real-convolutions real-qlora
        real_bf16-large real_bf16-convolutions real_tf32-large tf32 gemms own_gemms replay overflow
        device_memory nccl conformance ranks ops sanitizer)
    values=("${values[@]/%/:500}")
    speed=(bench-gpt2:130 bench-resnet18:100 bench-llama:150 branches-gpt2:60 peers-gpt2:300
        scaling:120 bench-tiny:20 bench-mlp:20 bench-wide:25 bench-convnet:25 bench-gpt:40)
    peers=(race-gpt2_124m:200 race-resnet18:150 race-smollm2:330)
}

skip() {
    echo "$1"
    exit $skip_status
}

has() {
    command -v "$1" >/dev/null
}

has_bf16() {
    [[ $("$build/gpu_checker" load) != *"compute capability 7."* ]]
}

# Runs a command, and leaves what it printed in `output`. Skips where that says that the build or
# the machine lacks MPI or NCCL.
run_if_able() {
    local lack='built without NCCL|(MPI|NCCL [0-9]+) is not installed' status=0
    # On the way to the report too, in case the command hangs.
    output=$("$@" 2>&1 | while IFS= read -r line; do
        echo "$line"
        echo "$line" >&2
    done) || status=$?
    [[ ! $output =~ $lack ]] || skip "ampc says: ${BASH_REMATCH[0]}"
    return $status
}

need_python() {
    python3 -c 'import sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null ||
        skip "Python 3.11 was not found"
}

# Sets `gpus` and `mpirun`, or skips. Open MPI's first, since some systems' MPICH is broken.
need_ranks() {
    gpus=$("$build/gpu_checker" count | awk '/GPUs$/ { print $1 }')
    mpirun=$(command -v mpirun.openmpi || command -v mpirun) || skip "mpirun was not found"
    export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
    export OMPI_MCA_rmaps_base_oversubscribe=1 OMPI_MCA_hwloc_base_binding_policy=none
    if [[ $toy ]]; then
        gpus=$((gpus < 2 ? gpus : 2))
        # MPICH's starts sooner.
        mpirun=$(command -v mpirun.mpich || echo "$mpirun")
    fi
}

# choose_model NAME sets `model` to the arguments for it at its real size, or for a toy of it.
choose_model() {
    local define defines=()
    case $1 in
    large)
        model=("$root/tests/hardware/large.ir")
        defines=("depths=[129]" batches=3 time=5 accumulate=1)
        ;;
    gpt2)
        model=("$root/models/gpt2.ir")
        defines=(batch=1 time=2 positions=2 vocab=10 width=4 heads=1 layers=1 accumulate=1)
        ;;
    convolutions)
        model=("$root/tests/hardware/convolutions.ir")
        defines=(pictures=1 side=3 width=1)
        ;;
    qlora)
        model=("$root/models/llama.ir" -D quantize=nf4 -D layers=2 -D accumulate=2)
        defines=(time=2 vocab=10 width=8 hidden=8 heads=1 layers=1 accumulate=1)
        ;;
    resnet18 | llama) model=("$root/models/$1.ir") ;;
    *) model=("$root/bench/$1.ir") ;;
    esac
    for define in ${toy:+"${defines[@]}"}; do
        model+=(-D "$define")
    done
    if [[ $toy && ${#defines[@]} == 0 ]]; then
        "$build/ampc" "${model[@]}" --emit ir --after autocast >/dev/null
        skip "it compiles, and is too large to simulate"
    fi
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

# check_rounding MODEL PRECISION [SETTING...]: only the GPU gets the settings.
check_rounding() {
    choose_model "$1"
    [[ $1 != gpt2 ]] || model+=(-D accumulate=2)
    local compile=("$build/ampc" "${model[@]}" -D train.loss_scale=256)
    "${compile[@]}" -o "$scratch/truth.bin" --target cpu -D train.precision=f32
    "${compile[@]}" -o "$scratch/cpu.bin" --target cpu -D "train.precision=$2"
    "${compile[@]}" -o "$scratch/gpu.bin" --target cuda -D "train.precision=$2" "${@:3}"
    "$build/gpu_checker" "rounding:$scratch"
}

step_real() {
    [[ ! $toy || $1 != gpt2 ]] || skip "it is too large to simulate"
    check_rounding "$1" f16
    "$build/gpu_checker" "branches:$scratch/gpu.bin"
}

step_real_bf16() {
    [[ ! $toy ]] || skip "it is too large to simulate"
    has_bf16 || skip "this GPU has no bf16"
    check_rounding "$1" bf16
}

# TF32 has the digits of f16, and rounds fewer values.
step_real_tf32() {
    [[ ! $toy ]] || skip "it is too large to simulate"
    check_rounding "$1" f16 -D train.precision=f32 -D allow_tf32=true
}

step_tf32() {
    "$build/gpu_checker" tf32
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
    # With whole tiles, since it takes a copy that fills up with zeros for an overrun.
    "$build/ampc" "$root/tests/hardware/attention.ir" -D time=256 --target cuda \
        -D train.loss_scale=1 -o "$scratch/attention.bin"
    printf '%s\n' memcheck racecheck synccheck |
        xargs -P 3 -I TOOL compute-sanitizer --tool TOOL --error-exitcode 1 \
            "$build/gpu_checker" device-memory ops:long_reductions "window:$scratch/attention.bin"
    # A convolution's padding is always such a copy.
    "$build/ampc" "$root/tests/hardware/convolutions.ir" -D pictures=1 -D side=17 --target cuda \
        -D train.loss_scale=1 -o "$scratch/convolutions.bin"
    printf '%s\n' racecheck synccheck |
        xargs -P 2 -I TOOL compute-sanitizer --tool TOOL --error-exitcode 1 \
            "$build/gpu_checker" "window:$scratch/convolutions.bin"
}

# Most of its time is the driver's compiler, on one core for each process.
step_ops() {
    "$build/gpu_checker" groups | grep "^ops:${toy:+by_value}" |
        xargs -n 1 -P $(($(nproc) / 2 + 1)) "$build/gpu_checker"
}

# The cases hold PyTorch's results on a CPU.
step_conformance() {
    need_python
    local cases=("$root"/tests/conformance/cases/*) precisions=(f32 f16 bf16) precision
    if [[ $toy ]]; then
        cases=("$root/tests/conformance/cases/token_weights")
    fi
    if ! has_bf16; then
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

# NCCL refuses two ranks on one GPU, unless it takes them for two machines. They then take turns on it.
share_one_gpu() {
    echo "Both ranks are on one GPU"
    printf '#!/usr/bin/env bash\nNCCL_HOSTID=$$ NCCL_SOCKET_IFNAME=lo NCCL_NET=Socket exec %q "$@"\n' \
        "$ampc" >"$scratch/ampc"
    ampc=$scratch/ampc
    chmod +x "$ampc"
}

# A case runs where its windows divide among the ranks, which on two they all do.
step_ranks() {
    need_ranks
    need_python
    local cases=("$root"/tests/conformance/cases/*) most=2 ampc=$build/ampc
    ((gpus > 1)) || share_one_gpu
    [[ $gpus -gt 1 && ! $toy ]] || cases=("$root/tests/conformance/cases/token_weights")
    local check=(python3 "$root/tests/conformance/check.py" "$ampc" --device cuda
        --precision f16 --mpirun "$mpirun")
    while ((2 * most <= gpus && most < 32)); do
        most=$((2 * most))
    done
    echo "2 ranks"
    run_if_able "${check[@]}" --ranks 2 "${cases[@]}"
    echo "$most ranks, with a sharded optimizer"
    "${check[@]}" --ranks $most --shard "${cases[@]}"
}

# The ready models get a batch that keeps an H100 busy, and a profile.
step_bench() {
    local -A batches=([gpt2]=16 [resnet18]=256 [llama]=4)
    choose_model "$1"
    if [[ ${batches[$1]:-} ]]; then
        [[ $toy ]] || model+=(-D "batch=${batches[$1]}" -D accumulate=4)
        "$build/ampc" "${model[@]}" --target cuda -o "$scratch/step.bin"
        model=("$scratch/step.bin")
        "$build/ampc" bench "${model[@]}" --device cuda --profile
    fi
    "$build/ampc" bench "${model[@]}" --device cuda
}

# At its own batch of one row, where a launch fills least of the GPU.
step_branches() {
    choose_model "$1"
    [[ $toy ]] || model+=(-D accumulate=4)
    "$build/ampc" "${model[@]}" --target cuda -D train.loss_scale=256 -o "$scratch/step.bin"
    "$build/gpu_checker" "timed-branches:$scratch/step.bin"
}

# Each rank keeps its rows, so a window should take as long on all GPUs as on one.
step_scaling() {
    need_ranks
    ((gpus > 1)) || skip "there is only one GPU"
    choose_model gpt2
    local ranks times=()
    for ranks in "$gpus" 1; do
        run_if_able "$mpirun" -n "$ranks" "$build/ampc" bench "${model[@]}" --device cuda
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
    python3 "$root/bench/compare.py" --ampc "$build/ampc" --device cuda --rounds 3 \
        --workloads "$1" -o "gpu-peers-$1"
}

# A real architecture in PyTorch and through the importer, with a profile of each.
step_race() {
    [[ ! $toy ]] || skip "PyTorch needs a real GPU"
    need_python
    local -A needs=([gpt2_124m]=transformers [resnet18]=timm [smollm2]=peft)
    python3 -c "import importlib.util as u; assert u.find_spec('${needs[$1]}')" 2>/dev/null ||
        skip "python3 lacks ${needs[$1]}"
    python3 "$root/bench/compare.py" --ampc "$build/ampc" --device cuda --rounds 2 --profile \
        --workloads "$1" --precisions f16 --peers eager compile -o "gpu-peers-$1"
}
