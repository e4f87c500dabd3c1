// A file of weights that bitsandbytes has saved in 4 bits.
#include "runtime/files/weight_source.h"
#include "tests/fuzz/fuzz.h"

FUZZ_TARGET(bitsandbytes, 500) {
    Path path = fuzz_write("model.safetensors", data, size);
    WeightSource sources[SOURCES_OF_A_PATH];
    size_t count = 0;
    bool read = weight_sources_open(sources, &count, path.text, error);
    for (size_t i = 0; read && i < sources->count; i++) {
        const StoredTensor *tensor = &sources->tensors[i];
        read = stored_tensor_convert(tensor, 0, tensor->elements, DTYPE_F16, NULL, error) &&
               stored_tensor_checksum(tensor, &(uint32_t){0}, error);
    }
    weight_source_close(sources);
    return read;
}
