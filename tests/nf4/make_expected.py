"""Records what bitsandbytes makes of the weights of weights.c, in the files beside this one.

Each file is as transformers would save the model. Its metadata has the CRC-32 of each weight as
bitsandbytes decodes it. Run it with torch, safetensors and bitsandbytes installed.
"""

import zlib
from pathlib import Path

import torch
from bitsandbytes.functional import dequantize_4bit, quantize_4bit
from safetensors.torch import save_file

HERE = Path(__file__).parent


def pattern(rows: int, columns: int) -> torch.Tensor:
    """As in weights.c."""
    i = torch.arange(rows * columns)
    values = ((i * i + 7 * i) % 1021 - 510) * (1 + i // 100 % 7) / 16384
    return torch.where(i // 64 == 1, 0.0, values).reshape(rows, columns)


def save(path: Path, weights: dict[str, tuple[torch.Tensor, bool]], **options: object) -> None:
    tensors, checksums = {}, {}
    for name, (weight, is_transposed) in weights.items():
        matrix = weight.T.contiguous() if is_transposed else weight
        codes, state = quantize_4bit(matrix, **{"quant_type": "nf4", "blocksize": 64, **options})
        tensors[name] = codes
        for key, part in state.as_dict(packed=True).items():
            tensors[f"{name}.{key}"] = part.clone()
        decoded = dequantize_4bit(codes, state)
        decoded = decoded.T if is_transposed else decoded
        checksums[f"crc.{name}"] = str(zlib.crc32(decoded.contiguous().numpy().tobytes()))
    save_file(tensors, path, checksums)


def main() -> None:
    weights = {"odd": (pattern(33, 7), False), "turned": (pattern(33, 512), True)}
    save(HERE / "plain.safetensors", weights)
    save(
        HERE / "double.safetensors", weights, compress_statistics=True, quant_storage=torch.bfloat16
    )
    save(HERE / "block256.safetensors", weights, blocksize=256)
    small = {"odd": weights["odd"]}
    save(HERE / "block32.safetensors", small, blocksize=32)
    save(HERE / "fp4.safetensors", small, quant_type="fp4")
    seeds = HERE.parent / "fuzz/seeds/bitsandbytes"
    save(seeds / "plain.safetensors", small)
    save(seeds / "double.safetensors", small, compress_statistics=True, blocksize=128)


if __name__ == "__main__":
    main()
