// What the targets share whose bytes are loaded into a trainer.
#pragma once

#include "runtime/ampc.h"
#include "tests/fuzz/fuzz.h"

// The trainer of seeds/language/MODEL.ir. A process has only one, for all of its inputs.
ampc_trainer *fuzz_trainer(const char *model);
bool fuzz_succeeded(ampc_status status, Error *error);

// Writes it into fuzz_folder(), with its checksum put right.
Path fuzz_write_checkpoint(const uint8_t *data, size_t size);
// These write the tensors of adapted.ir into fuzz_folder().
void fuzz_write_base(const char *name);
void fuzz_write_adapter(const char *name);
// Makes that folder a base model, and merges the checkpoint into it.
bool fuzz_merge(const char *checkpoint, Error *error);
// Loads that folder into the step of adapted.ir.
bool fuzz_load_folder(Error *error);
// Writes a file there that configures the model, and both compiles with the folder and loads it.
bool fuzz_configure(const char *name, const uint8_t *data, size_t size, Error *error);
