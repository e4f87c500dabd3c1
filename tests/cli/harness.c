#include "tests/cli/harness.h"

#include "base/scalar.h"
#include "base/text.h"
#include "runtime/files/safetensors.h"

#include <fcntl.h>
#include <math.h>
#include <spawn.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

// Criterion gives each test a process of its own.
static Arena arena;
static json_t *parsed;
static char folder[] = "/tmp/ampc-cli-XXXXXX";

static const char mean_model[] = "const batch = 2\n"
                                 "input x : f32[batch]\n"
                                 "param w = zeros([1])\n"
                                 "forward {\n"
                                 "  loss = w * x\n"
                                 "  metric seen = x\n"
                                 "}\n"
                                 "optimizer (p, g, lr) {\n"
                                 "  return sgd(p, g, lr)\n"
                                 "}\n"
                                 "train {\n"
                                 "  precision = f32\n"
                                 "  lr = 1\n"
                                 "}\n";

static void require(bool holds, const char *what) {
    cr_assert(holds, "%s", what);
}

static int run_shell(const char *script) {
    pid_t child;
    char *words[] = {"bash", "-c", (char *)script, NULL};
    int status = 0;
    require(posix_spawnp(&child, "bash", NULL, NULL, words, environ) == 0 &&
                waitpid(child, &status, 0) == child,
            "cannot run bash");
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

void enter_folder(void) {
    parsed = json_array();
    require(mkdtemp(folder) && chdir(folder) == 0, "cannot make a folder");
    setenv("PATH", arena_format(&arena, "%s:%s", BUILD_DIR, getenv("PATH")), 1);
    setenv("CUDA_VISIBLE_DEVICES", "", 1);
    setenv("LC_ALL", "C", 1);
    write_text("mean.ir", mean_model);
    write_tensors("five.safetensors", "x F32 [5] 1 2 3 4 5");
}

void leave_folder(void) {
    run_shell(arena_format(&arena, "rm -r %s", folder));
    json_decref(parsed);
    arena_release(&arena);
}

static char *read_text(const char *path) {
    char *data;
    size_t size;
    Error error;
    require(file_read(path, 1 << 26, &data, &size, &error), error.message);
    char *text = arena_string(&arena, data, size);
    free(data);
    return text;
}

Printed run(int status, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    const char *command = arena_format_list(&arena, format, arguments);
    va_end(arguments);
    int result = run_shell(arena_format(&arena, "{ %s\n} >.out 2>.err </dev/null", command));
    Printed printed = {read_text(".out"), read_text(".err")};
    // A sanitizer may exit with 1, as a refusal does.
    bool is_clean = !strstr(printed.err, "Sanitizer") && !strstr(printed.err, "runtime error");
    require(result == status && is_clean, arena_format(&arena, "`%s` exited with %d, not %d:\n%s",
                                                       command, result, status, printed.err));
    return printed;
}

const char *run_on_terminal(const char *command) {
    int terminal = posix_openpt(O_RDWR | O_NOCTTY);
    require(terminal >= 0 && grantpt(terminal) == 0 && unlockpt(terminal) == 0, "no terminal");
    run(0, "export TERM=xterm; %s >%s 2>&1", command, ptsname(terminal));
    Text text = {.arena = &arena};
    char piece[256];
    for (ssize_t size; (size = read(terminal, piece, sizeof piece)) > 0;) {
        text_append(&text, piece, (size_t)size);
    }
    close(terminal);
    return text_string(&text);
}

void expect_words(const char *text, const char *words) {
    char *rest = arena_format(&arena, "%s", words);
    for (const char *word; (word = strsep(&rest, "|"));) {
        cr_expect(strstr(text, word), "'%s' is missing from:\n%s", word, text);
    }
}

void expect_no_word(const char *text, const char *word) {
    cr_expect(!strstr(text, word), "'%s' should not be in:\n%s", word, text);
}

void expect_text(const char *text, const char *expected) {
    cr_expect(strcmp(text, expected) == 0, "got:\n%s\nexpected:\n%s", text, expected);
}

void expect_number(double value, double expected) {
    cr_expect(fabs(value - expected) <= 1e-6 * fabs(expected), "got %.9g, expected %.9g", value,
              expected);
}

static const char *list_files(void) {
    return run(0, "find * -type f -exec cksum {} + | sort").out;
}

void expect_refusals(const Refusal *refusals, int count) {
    const char *files = list_files();
    for (int i = 0; i < count; i++) {
        Printed printed = run(refusals[i].status, "%s", refusals[i].command);
        expect_words(printed.err, refusals[i].words);
        expect_text(printed.out, "");
    }
    expect_text(list_files(), files);
}

void write_bytes(const char *path, const void *data, size_t size) {
    FILE *stream = fopen(path, "wb");
    require(stream && fwrite(data, 1, size, stream) == size && fclose(stream) == 0, path);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

static DType dtype_named(const char *name) {
    int dtype = 0;
    while (dtype < DTYPE_COUNT && strcmp(name, stored_type_name((StoredType)dtype)) != 0) {
        dtype++;
    }
    require(dtype < DTYPE_COUNT, name);
    return (DType)dtype;
}

void write_tensors(const char *path, const char *tensors) {
    Text header = {.arena = &arena};
    Text data = {.arena = &arena};
    char *rest = arena_format(&arena, "%s", tensors);
    for (char *tensor; (tensor = strsep(&rest, ";"));) {
        const char *name = strsep(&tensor, " ");
        const char *type = strsep(&tensor, " ");
        const char *shape = strsep(&tensor, " ");
        DType dtype = dtype_named(type);
        size_t begin = data.length;
        for (const char *value; (value = strsep(&tensor, " "));) {
            Scalar element;
            scalar_write(&element, 0, dtype, scalar_from_double(strtod(value, NULL), dtype));
            text_append(&data, &element, (size_t)dtype_size(dtype));
        }
        text_print(&header, "%c\"%s\":{\"dtype\":\"%s\",\"shape\":%s,\"data_offsets\":[%zu,%zu]}",
                   header.length ? ',' : '{', name, type, shape, begin, data.length);
    }
    text_print(&header, "}");
    Text file = {.arena = &arena};
    text_append(&file, &(uint64_t){header.length}, sizeof(uint64_t));
    text_append(&file, header.data, header.length);
    text_append(&file, text_string(&data), data.length);
    write_bytes(path, file.data, file.length);
}

const char *read_tensor(const char *path, const char *name) {
    Safetensors file;
    Error error;
    require(safetensors_open(&file, path, &error), error.message);
    const StoredTensor *tensor = safetensors_find(&file, name);
    Text text = {.arena = &arena};
    text_print(&text, "%s", tensor ? stored_tensor_type_name(tensor).text : "absent");
    for (int64_t at = 0; tensor && at < tensor->elements; at++) {
        double value;
        require(stored_tensor_convert(tensor, at, 1, DTYPE_F64, &value, &error), error.message);
        text_print(&text, " %g", value);
    }
    safetensors_close(&file);
    return text.data;
}

json_t *parse_json(const char *text) {
    json_t *value = json_loads(text, JSON_REJECT_DUPLICATES, NULL);
    require(value, arena_format(&arena, "not JSON: %s", text));
    json_array_append_new(parsed, value);
    return value;
}

json_t *json_at(json_t *value, const char *path) {
    char *rest = arena_format(&arena, "%s", path);
    for (const char *key; (key = strsep(&rest, "/"));) {
        value = json_is_array(value) ? json_array_get(value, strtoul(key, NULL, 10))
                                     : json_object_get(value, key);
    }
    require(value, arena_format(&arena, "the JSON has no %s", path));
    return value;
}

double number_at(json_t *value, const char *path) {
    require(json_is_number(json_at(value, path)), arena_format(&arena, "%s is no number", path));
    return json_number_value(json_at(value, path));
}

const char *log_column(const char *path, const char *field) {
    Text column = {.arena = &arena};
    char *rest = read_text(path);
    for (const char *line; (line = strsep(&rest, "\n")) && *line;) {
        json_t *value = json_at(parse_json(line), field);
        text_print(&column, "%s", column.length ? " " : "");
        if (json_is_number(value)) {
            text_print(&column, "%g", json_number_value(value));
        } else {
            text_print(&column, "%s", json_is_null(value) ? "null" : json_string_value(value));
        }
    }
    return text_string(&column);
}
