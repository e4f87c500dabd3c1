#include "fit/data/text.h"

#include <string.h>

#define SEGMENTS "segments"

static const StoredTensor *find_tensor(const Part *part, const char *name) {
    for (int i = 0; part->file && i < part->file->entries.count; i++) {
        const StoredTensor *tensor = &part->file->entries.items[i].tensor;
        if (tensor->name && strcmp(tensor->name, name) == 0) {
            return tensor;
        }
    }
    return NULL;
}

static bool is_tokenized(const Part *part) {
    return part->file && safetensors_text(&part->file->safetensors, "ampc.tokenized");
}

static const Part *find_segments(const ampc_data *data) {
    for (int i = 0; data && i < data->parts.count; i++) {
        const Part *part = &data->parts.items[i];
        if (part->input ? strcmp(part->input, SEGMENTS) == 0
                        : find_tensor(part, SEGMENTS) != NULL) {
            return part;
        }
    }
    return NULL;
}

int ampc_data_is_packed(const ampc_data *data) {
    return find_segments(data) != NULL;
}

int64_t ampc_data_time(const ampc_data *data) {
    for (int i = 0; data && i < data->parts.count; i++) {
        const Part *part = &data->parts.items[i];
        const StoredTensor *tokens = is_tokenized(part) ? find_tensor(part, "tokens") : NULL;
        if (tokens && tokens->rank == 2) {
            return tokens->sizes[1];
        }
    }
    return 0;
}

static bool reads_segments(Job *job) {
    uint32_t needs = AMPC_NEEDED_TO_TRAIN | AMPC_NEEDED_FOR_LOSS | AMPC_NEEDED_FOR_OUTPUTS;
    for (size_t i = 0; i < job->info.tensor_count; i++) {
        ampc_tensor tensor = job_tensor(job, i);
        if (tensor.kind == AMPC_INPUT && strcmp(tensor.name, SEGMENTS) == 0) {
            return tensor.flags & needs;
        }
    }
    return false;
}

// Other data may mean something else by that name, unless the model knows of packing.
bool text_check_packing(const ampc_data *data, Job *job, Error *error) {
    const Part *part = find_segments(data);
    if (!part || reads_segments(job)) {
        return true;
    }
    const char *can_pack = NULL;
    ampc_get_constant(job->trainer, "packed", &can_pack);
    return (!can_pack && !is_tokenized(part)) ||
           FAIL(error,
                "%s packs several examples into a row, and they would see each other, since the "
                "model does not read `" SEGMENTS "`; %s, or tokenize with --no-pack",
                part->path, can_pack ? "give -D packed=true" : "pass those to `attention`");
}
