// Reads and writes elements of a variable, whether every rank has all of it or only a share.
#include "runtime/trainer.h"

#include "base/integer.h"
#include "base/scalar.h"
#include "runtime/packed.h"

// The first share of that variable or of a later one.
static const StepShare *first_share(const StepFile *file, uint32_t variable) {
    size_t low = 0;
    for (size_t high = file->shares.count; low < high;) {
        size_t middle = low + (high - low) / 2;
        if (file->shares.items[middle].variable < variable) {
            low = middle + 1;
        } else {
            high = middle;
        }
    }
    return low < file->shares.count ? &file->shares.items[low] : NULL;
}

// The first share that holds some of the elements, among one rank's or ALL_RANKS'; or NULL.
static const StepShare *find_share(const StepFile *file, Elements elements, int rank) {
    uint32_t variable = (uint32_t)(elements.variable - file->variables.items);
    for (const StepShare *share = first_share(file, variable);
         share && share < file->shares.items + file->shares.count && share->variable == variable;
         share++) {
        if ((rank == ALL_RANKS || share->rank == (uint32_t)rank) &&
            share->start < elements.first + elements.count &&
            elements.first < share->start + share->count) {
            return share;
        }
    }
    return NULL;
}

static Span span_in(const StepShare *share, Elements elements) {
    int64_t size = dtype_size(elements.variable->type.dtype);
    int64_t first = max_of(elements.first, share->start);
    int64_t end = min_of(elements.first + elements.count, share->start + share->count);
    return (Span){share->offset + (first - share->start) * size, (end - first) * size};
}

static StepShare whole_share(const StepVariable *variable) {
    return (StepShare){.count = type_elements(variable->type), .offset = variable->offset};
}

bool trainer_read_elements(ampc_trainer *trainer, Elements elements, int reader, void *data,
                           Failure *failure) {
    Ranks *ranks = &trainer->ranks;
    if (elements.variable == trainer->salvage.micro) {
        scalar_write(data, 0, elements.variable->type.dtype,
                     (Scalar){.integer = trainer->salvage.micro_batches});
        return true;
    }
    if (!step_is_shared_out(&trainer->file, elements.variable)) {
        StepShare whole = whole_share(elements.variable);
        return (reader != ALL_RANKS && reader != ranks->rank) ||
               (elements.variable->packing
                    ? packed_read(trainer, elements, data, failure)
                    : DEVICE_CALL(trainer, read, span_in(&whole, elements), data, failure));
    }
    for (char *at = data; elements.count > 0;) {
        const StepShare *share =
            find_share(&trainer->file, (Elements){elements.variable, elements.first, 1}, ALL_RANKS);
        if (!share) {
            return FAIL_AS(failure, AMPC_BAD_FILE, "the step is damaged: no rank keeps all of `%s`",
                           step_string(&trainer->file, elements.variable->name));
        }
        if (trainer->salvage.ranks.peers) {
            return REFUSE(failure, "the optimizer's state is sharded, and other ranks' shares are "
                                   "out of reach; ampc_export can still write the weights");
        }
        int keeper = (int)share->rank;
        Span span = span_in(share, elements);
        size_t bytes = (size_t)span.bytes;
        if ((keeper == ranks->rank && !DEVICE_CALL(trainer, read, span, at, failure)) ||
            !(reader == ALL_RANKS ? ranks_broadcast(ranks, at, bytes, keeper, failure)
                                  : ranks_move(ranks, at, bytes, keeper, reader, failure))) {
            return false;
        }
        int64_t count = span.bytes / dtype_size(elements.variable->type.dtype);
        elements.first += count;
        elements.count -= count;
        at += bytes;
    }
    return true;
}

bool trainer_write_elements(ampc_trainer *trainer, Elements elements, const void *data,
                            Failure *failure) {
    StepShare whole = whole_share(elements.variable);
    const StepShare *share = step_is_shared_out(&trainer->file, elements.variable)
                                 ? find_share(&trainer->file, elements, trainer->ranks.rank)
                                 : &whole;
    if (!share) {
        return true;
    }
    int64_t skipped = max_of(share->start - elements.first, 0);
    return DEVICE_CALL(trainer, write, span_in(share, elements),
                       (const char *)data + skipped * dtype_size(elements.variable->type.dtype),
                       failure);
}
