// A checkpoint, resumed by the model that saved the seeds.
#include "tests/fuzz/trainer.h"

FUZZ_TARGET(checkpoint, 300) {
    Path path = fuzz_write_checkpoint(data, size);
    return fuzz_succeeded(ampc_resume(fuzz_trainer("line"), path.text), error);
}
