#include "runtime/files/frozen.h"

#include "base/integer.h"
#include "base/json_text.h"

#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <zlib.h>

enum {
    MOST_SOURCES = 64, // Files and folders that one checkpoint names.
    CHECKED_ELEMENTS = 4096,
};

static const char *form_name(WeightForm form) {
    static const char *const names[] = {[PACKED_NF4] = "nf4", [PACKED_NF4_TRANSPOSED] = "nf4.T"};
    return form.packing ? names[form.packing] : dtype_name(form.dtype);
}

static bool find_form(const char *name, WeightForm *form) {
    for (int i = 0; name && i < DTYPE_COUNT + PACKED_NF4_TRANSPOSED; i++) {
        *form = i < DTYPE_COUNT ? (WeightForm){(DType)i, UNPACKED}
                                : (WeightForm){DTYPE_F32, (WeightPacking)(i - DTYPE_COUNT + 1)};
        if (strcmp(name, form_name(*form)) == 0) {
            return true;
        }
    }
    return false;
}

// By its values, so that a file which is saved anew in another type or in other shards still fits.
static bool fingerprint(const StoredTensor *stored, WeightForm form, uint32_t *crc, Error *error) {
    *crc = 0;
    if (form.packing) {
        return stored_tensor_checksum(stored, crc, error);
    }
    int64_t values[CHECKED_ELEMENTS];
    for (int64_t first = 0; first < stored->elements; first += CHECKED_ELEMENTS) {
        int64_t count = min_of(stored->elements - first, CHECKED_ELEMENTS);
        if (!stored_tensor_convert(stored, first, count, form.dtype, values, error)) {
            return false;
        }
        *crc = (uint32_t)crc32_z(*crc, (void *)values, (size_t)(count * dtype_size(form.dtype)));
    }
    return true;
}

// Saving

typedef struct {
    char text[128];
} Stamp;

static Stamp stamp_of(const struct stat *status) {
    Stamp stamp;
    snprintf(stamp.text, sizeof stamp.text, "%ju %ju %jd %jd.%ld", (uintmax_t)status->st_dev,
             (uintmax_t)status->st_ino, (intmax_t)status->st_size, (intmax_t)status->st_mtim.tv_sec,
             status->st_mtim.tv_nsec);
    return stamp;
}

static bool has_stamp(const char *path, const char *stamp) {
    struct stat status;
    return stat(path, &status) == 0 && strcmp(stamp_of(&status).text, stamp) == 0;
}

// A checkpoint is there to be replaced, and an adapter's names are not its file's.
static bool is_lasting(const WeightSource *source) {
    return !source->adapter_config && source->file_count &&
           !safetensors_text(source->files, CHECKPOINT_KEY);
}

// A path that is not UTF-8 gets no entry, so the checkpoint holds that weight.
static bool add_entry(json_t *record, const char *name, WeightForm form, uint32_t crc,
                      const WeightSource *source, const StoredTensor *stored, Error *error) {
    Path path;
    struct stat status;
    json_object_del(record, name);
    if (!S_ISREG(stored->file->opened.st_mode) || !realpath(source->path, path.text) ||
        stat(path.text, &status) != 0) {
        return true;
    }
    Path file = S_ISDIR(status.st_mode) ? path_in(path.text, basename(stored->file->path)) : path;
    errno = 0;
    json_t *entry = json_pack("{ss ss ss sI ss ss}", "path", path.text, "name", stored->name,
                              "kept", form_name(form), "crc32", (json_int_t)crc, "file", file.text,
                              "stamp", stamp_of(&stored->file->opened).text);
    return json_object_set_new(record, name, entry) == 0 || errno != ENOMEM ||
           FAIL(error, "out of memory");
}

bool frozen_note(json_t *record, const char *name, const StepVariable *variable,
                 const WeightSource *source, const StoredTensor *stored, Error *error) {
    WeightForm form = {variable->type.dtype, (WeightPacking)variable->packing};
    uint32_t crc;
    json_object_del(record, name);
    return !is_lasting(source) || (fingerprint(stored, form, &crc, error) &&
                                   add_entry(record, name, form, crc, source, stored, error));
}

json_t *frozen_select(json_t *record, const char *path) {
    json_t *selection = json_object();
    const char *name;
    json_t *entry;
    json_object_foreach(record, name, entry) {
        const char *stamp = json_text_at(entry, "stamp");
        if (!has_stamp(json_text_at(entry, "file"), stamp) || has_stamp(path, stamp)) {
            continue;
        }
        json_t *saved =
            json_pack("{sO sO sO sO}", "path", json_object_get(entry, "path"), "name",
                      json_object_get(entry, "name"), "kept", json_object_get(entry, "kept"),
                      "crc32", json_object_get(entry, "crc32"));
        if (json_object_set_new(selection, name, saved) != 0) {
            json_decref(selection);
            return NULL;
        }
    }
    return selection;
}

// Opening

typedef struct {
    Frozen *frozen;
    Substitutes substitutes;
    size_t substitute_count; // They are the first of its sources.
    Error *error;
} Search;

static const StoredTensor *find_in(const WeightSource *source, const char *name, json_t *entry) {
    if (!is_lasting(source)) {
        return NULL;
    }
    const StoredTensor *stored = weight_source_find(source, json_text_at(entry, "name"));
    return stored ? stored : weight_source_find(source, name);
}

// Gives the model that a path holds, and opens it the first time.
static const WeightSource *open_named(const Search *search, const char *path) {
    Frozen *frozen = search->frozen;
    size_t place = search->substitute_count;
    while (place < frozen->source_count && strcmp(frozen->sources[place].path, path) != 0) {
        place++;
    }
    struct stat status;
    if (place == frozen->source_count && place >= search->substitute_count + MOST_SOURCES) {
        error_set(search->error, "they are in more than the limit of %d places", MOST_SOURCES);
        return NULL;
    }
    // A pipe would never answer.
    if (stat(path, &status) == 0 && !S_ISDIR(status.st_mode) && !S_ISREG(status.st_mode)) {
        error_set(search->error, "it is no ordinary file");
        return NULL;
    }
    bool is_open = place < frozen->source_count ||
                   weight_sources_open(frozen->sources, &frozen->source_count, path, search->error);
    return is_open ? &frozen->sources[place] : NULL;
}

static const StoredTensor *locate(const Search *search, const char *name, json_t *entry,
                                  const WeightSource **source) {
    const StoredTensor *stored = NULL;
    for (size_t i = search->substitute_count; !stored && i-- > 0;) {
        *source = &search->frozen->sources[i];
        stored = find_in(*source, name, entry);
    }
    if (stored) {
        return stored;
    }
    *source = open_named(search, json_text_at(entry, "path"));
    stored = *source ? find_in(*source, name, entry) : NULL;
    if (*source && !stored) {
        error_set(search->error, "there is no `%s`", json_text_at(entry, "name"));
    }
    if (!stored) {
        error_context(search->error, "its frozen weights were in %s", json_text_at(entry, "path"));
        error_append(search->error,
                     "\nIf they have moved, give their place as the first --weights.");
    }
    return stored;
}

static bool find_weight(const Search *search, const char *name, json_t *entry) {
    Frozen *frozen = search->frozen;
    WeightForm form;
    if (!json_text_at(entry, "path") || !json_text_at(entry, "name") ||
        !find_form(json_text_at(entry, "kept"), &form)) {
        return FAIL(search->error, "the checkpoint is damaged: `" KEY_FROZEN "` is wrong");
    }
    const WeightSource *source;
    const StoredTensor *stored = locate(search, name, entry, &source);
    uint32_t crc;
    if (!stored || !fingerprint(stored, form, &crc, search->error)) {
        return false;
    }
    if (crc != json_integer_value(json_object_get(entry, "crc32")) &&
        !search->substitutes.accepts_changes) {
        return FAIL(search->error,
                    "it was trained on other frozen weights: `%s` in %s is not what %s held then. "
                    "Give those with --weights, or go on with --accept-changes",
                    stored->name, source->path, json_text_at(entry, "path"));
    }
    frozen->tensors[frozen->count] = *stored;
    frozen->tensors[frozen->count++].name = name;
    return add_entry(frozen->record, name, form, crc, source, stored, search->error);
}

// One that has gone since it was loaded is no substitute.
static bool open_substitutes(Search *search) {
    Frozen *frozen = search->frozen;
    for (size_t i = 0; i < search->substitutes.count; i++) {
        const char *path = search->substitutes.paths[i];
        struct stat status;
        if (stat(path, &status) == 0 && (S_ISDIR(status.st_mode) || S_ISREG(status.st_mode)) &&
            !weight_sources_open(frozen->sources, &frozen->source_count, path, search->error)) {
            return false;
        }
    }
    search->substitute_count = frozen->source_count;
    return true;
}

bool frozen_open(Frozen *frozen, const Safetensors *checkpoint, Substitutes substitutes,
                 Error *error) {
    const char *text = safetensors_text(checkpoint, KEY_FROZEN);
    if (!text) {
        return true;
    }
    frozen->saved = json_text_parse(text, strlen(text), error);
    if (!frozen->saved) {
        error_context(error, "`" KEY_FROZEN "`");
        return false;
    }
    frozen->record = json_object();
    frozen->tensors = calloc(json_object_size(frozen->saved) + 1, sizeof *frozen->tensors);
    frozen->sources =
        calloc(SOURCES_OF_A_PATH * (substitutes.count + 1) + MOST_SOURCES, sizeof *frozen->sources);
    Search search = {frozen, substitutes, .error = error};
    if (!frozen->record || !frozen->tensors || !frozen->sources) {
        return FAIL(error, "out of memory");
    }
    if (!open_substitutes(&search)) {
        return false;
    }
    const char *name;
    json_t *entry;
    json_object_foreach(frozen->saved, name, entry) {
        if (!safetensors_find(checkpoint, name) && !find_weight(&search, name, entry)) {
            return false;
        }
    }
    qsort(frozen->tensors, frozen->count, sizeof *frozen->tensors, stored_tensor_compare);
    return true;
}

void frozen_close(Frozen *frozen) {
    for (size_t i = 0; i < frozen->source_count; i++) {
        weight_source_close(&frozen->sources[i]);
    }
    free(frozen->sources);
    free(frozen->tensors);
    json_decref(frozen->record);
    json_decref(frozen->saved);
    *frozen = (Frozen){0};
}

const StoredTensor *frozen_find(const Frozen *frozen, const char *name) {
    StoredTensor key = {.name = name};
    return frozen->count
               ? bsearch(&key, frozen->tensors, frozen->count, sizeof key, stored_tensor_compare)
               : NULL;
}

void frozen_trace(const Frozen *frozen, const WeightSource **source, const StoredTensor **stored) {
    const char *name = json_text_at(json_object_get(frozen->record, (*stored)->name), "name");
    for (size_t i = 0; name && i < frozen->source_count; i++) {
        const StoredTensor *found = weight_source_find(&frozen->sources[i], name);
        if (found && found->file == (*stored)->file) {
            *source = &frozen->sources[i];
            *stored = found;
            return;
        }
    }
}

WeightForm frozen_form(const Frozen *frozen, const char *name) {
    WeightForm form = {0};
    find_form(json_text_at(json_object_get(frozen->saved, name), "kept"), &form);
    return form;
}
