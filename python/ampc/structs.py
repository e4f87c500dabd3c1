"""The structs, callbacks and enums of the public C headers, member for member."""

import enum
from ctypes import (
    CFUNCTYPE,
    POINTER,
    Structure,
    c_char_p,
    c_double,
    c_int,
    c_int32,
    c_int64,
    c_size_t,
    c_uint32,
    c_uint64,
    c_void_p,
    sizeof,
)
from typing import Any


class Status(enum.IntEnum):
    OK = 0
    NO_REPORT = 1
    INVALID_ARGUMENT = 2
    BAD_FILE = 3
    OTHER_VERSION = 4
    NO_DEVICE = 5
    OUT_OF_MEMORY = 6
    DEVICE_FAILED = 7
    BAD_INDEX = 8
    DIVERGED = 9
    RANK_FAILED = 10
    MISSING_OPTION = 11
    SCHEDULE_ENDED = 12


class Flag(enum.IntFlag):
    HAS_ROWS = 1
    TRAINED = 2
    NEEDED_TO_TRAIN = 4
    NEEDED_FOR_LOSS = 8
    NEEDED_FOR_OUTPUTS = 16


class Wanted(enum.IntFlag):
    EVAL_LOSS = 1
    EVAL_OUTPUTS = 2
    EVAL_EMA = 4


class Augment(enum.IntFlag):
    AUGMENT_CROP = 1
    AUGMENT_FLIP = 2


# In the order of ampc_type, ampc_kind and ampc_ending.
TYPES = ("bool", "u8", "i32", "i64", "f16", "bf16", "f32", "f64")
KINDS = ("input", "output", "param", "state", "optimizer_state", "ema")
ENDINGS = ("failed", "complete", "stopped", "interrupted")


def members(*runs: tuple[Any, str]) -> list[tuple[str, Any]]:
    """`size`, and then each run of names with its type."""
    return [("size", c_size_t)] + [(name, kind) for kind, names in runs for name in names.split()]


class Sized(Structure):
    """The struct `ampc_NAME`, where NAME is that of the class in lower case."""

    def __init__(self, **values: Any) -> None:
        super().__init__(size=sizeof(self), **values)


Listener = CFUNCTYPE(None, c_void_p, c_int, c_char_p)
Strings = POINTER(c_char_p)


class Options(Sized):
    _fields_ = members(
        (c_char_p, "device"),
        (c_uint64, "seed"),
        (c_int64, "total_steps threads"),
        (c_uint64, "avoid"),
        (c_void_p, "communicator"),
        (c_int64, "accept_changes"),
        (c_double, "stall_limit"),
    )


class Info(Sized):
    _fields_ = members(
        (c_char_p, "device description"),
        (c_int64, "batch accumulate trains"),
        (c_char_p, "needs_full_rows"),
        (c_size_t, "tensor_count metric_count"),
        (Strings, "metric_names"),
        (c_int64, "has_ema rank ranks has_loss uses_total_steps accept_changes"),
        (c_int64, "has_batch_statistics least_rows"),
    )


class Tensor(Sized):
    _fields_ = members(
        (c_char_p, "name"),
        (c_int, "kind type"),
        (c_uint32, "flags"),
        (c_int32, "rank"),
        (c_int64 * 8, "shape"),
        (c_size_t, "bytes"),
        (c_char_p * 8, "size_constants"),
    )


class Report(Sized):
    _fields_ = members(
        (c_int64, "window step"),
        (c_int, "outcome"),
        (c_double, "loss grad_norm lr loss_scale"),
        (c_char_p, "culprit"),
        (c_size_t, "metric_count"),
        (POINTER(c_double), "metrics"),
        (c_int64, "bad_micro_batch bad_row"),
    )


class Evaluation(Sized):
    _fields_ = members(
        (c_int64, "rows"),
        (c_double, "loss"),
        (c_size_t, "metric_count"),
        (POINTER(c_double), "metrics"),
    )


class Weights(Sized):
    _fields_ = members(
        (Strings, "paths"),
        (c_size_t, "path_count"),
        (Strings, "fresh"),
        (c_size_t, "fresh_count"),
        (Strings, "renames"),
        (c_size_t, "rename_count"),
        (c_char_p, "warning"),
        (c_int64, "averages"),
    )


class CompileOptions(Sized):
    _fields_ = members(
        (Strings, "defines"),
        (c_size_t, "define_count"),
        (Strings, "configs"),
        (c_size_t, "config_count"),
        (POINTER(Weights), "weights"),
        (c_int64, "classes"),
        (c_char_p, "target cpu"),
        (c_int64, "no_fuse fit"),
        (c_void_p, "context"),
        (Listener, "on_message"),
        (c_int64, "no_lazy_outputs time packed"),
    )


BeginPass = CFUNCTYPE(c_int, c_void_p, c_int64, c_int64)
FetchBatch = CFUNCTYPE(c_int, c_void_p, POINTER(c_int64))
SetBatch = CFUNCTYPE(c_int, c_void_p, c_void_p, c_uint32)


class Loader(Sized):
    _fields_ = members(
        (c_void_p, "context"),
        (c_int64, "length"),
        (BeginPass, "begin"),
        (FetchBatch, "fetch"),
        (SetBatch, "set"),
    )


class Progress(Sized):
    _fields_ = members((c_int64, "window windows epoch epochs rows ends_epoch"))


OnStart = CFUNCTYPE(c_int, c_void_p, POINTER(Progress))
OnWindow = CFUNCTYPE(c_int, c_void_p, POINTER(Progress), POINTER(Report))
OnValidation = CFUNCTYPE(c_int, c_void_p, POINTER(Progress), POINTER(Evaluation), c_int)


class FitOptions(Sized):
    _fields_ = members(
        (c_void_p, "data val"),
        (POINTER(Weights), "weights"),
        (c_int64, "epochs windows no_shuffle drop_last"),
        (c_uint64, "augment"),
        (c_int64, "threads val_every ema patience"),
        (c_char_p, "best_by save save_best resume"),
        (c_int64, "save_every keep overwrite"),
        (c_char_p, "export_weights export_ema export_adapter log tensorboard"),
        (POINTER(c_int), "interrupts"),
        (c_void_p, "prober context"),
        (Listener, "on_message"),
        (OnStart, "on_start"),
        (OnWindow, "on_window"),
        (OnValidation, "on_validation"),
    )


class FitResult(Sized):
    _fields_ = members(
        (c_int, "ending"),
        (c_int64, "window is_saved best_window"),
        (c_double, "best"),
    )


class EvaluateOptions(Sized):
    _fields_ = members(
        (c_void_p, "data"),
        (POINTER(Weights), "weights"),
        (c_int64, "ema threads"),
        (c_char_p, "outputs"),
        (c_void_p, "context"),
        (Listener, "on_message"),
        (POINTER(c_int), "interrupts"),
    )
