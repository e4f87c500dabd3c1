// Reads the text that docs/internals/lowered.md describes, a line at a time. It checks the form
// alone, and leaves the sense to ir/verify.h.
#include "ir/lowered.h"

#include "base/spelling.h"
#include "ir/build.h"
#include "ir/lowered_syntax.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Arena *arena;
    const Source *source;
    int32_t at; // Always at a token, a line end or the end of the text.
    Program *program;
    Region region;
    Table values; // The %names of the region being read.
    Error *error;
} Reader;

typedef struct {
    const char *text;
    int32_t offset;
} Word;

#define REFUSE(reader, place, ...)                                                       \
    FAIL_AT((reader)->error, (&(Origin){.source = (reader)->source, .offset = (place)}), \
            __VA_ARGS__)

static char peek(const Reader *reader) {
    return reader->source->text[reader->at];
}

static bool at_end(const Reader *reader) {
    return (size_t)reader->at == reader->source->size;
}

static bool at_line_end(const Reader *reader) {
    return at_end(reader) || peek(reader) == '\n' || peek(reader) == '\r';
}

// Steps over some bytes, and any spaces and comment after them.
static void advance(Reader *reader, size_t bytes) {
    reader->at += (int32_t)bytes;
    reader->at += (int32_t)strspn(reader->source->text + reader->at, " \t");
    if (peek(reader) == '#') {
        reader->at += (int32_t)strcspn(reader->source->text + reader->at, "\r\n");
    }
}

static void skip_blank_lines(Reader *reader) {
    while (at_line_end(reader) && !at_end(reader)) {
        advance(reader, 1);
    }
}

// Takes a symbol or a whole word if it comes next.
static bool accept(Reader *reader, const char *token) {
    const char *text = reader->source->text + reader->at;
    size_t length = strlen(token);
    if (strncmp(text, token, length) != 0 || (is_name_byte(*token) && is_name_byte(text[length]))) {
        return false;
    }
    advance(reader, length);
    return true;
}

static bool expect(Reader *reader, const char *token) {
    return accept(reader, token) || REFUSE(reader, reader->at, "expected `%s`", token);
}

static bool end_line(Reader *reader) {
    if (!at_line_end(reader)) {
        return REFUSE(reader, reader->at, "expected the end of the line");
    }
    skip_blank_lines(reader);
    return true;
}

static const Origin *origin_here(const Reader *reader) {
    Origin *origin = NEW(reader->arena, Origin, 1);
    *origin = (Origin){.source = reader->source, .offset = reader->at};
    return origin;
}

// A run of name bytes and of those in `extra`.
static bool read_word(Reader *reader, const char *what, const char *extra, Word *word) {
    const char *text = reader->source->text + reader->at;
    size_t length = 0;
    while (is_name_byte(text[length]) || (text[length] && strchr(extra, text[length]))) {
        length++;
    }
    *word = (Word){arena_string(reader->arena, text, length), reader->at};
    advance(reader, length);
    return length || REFUSE(reader, word->offset, "expected %s", what);
}

static bool read_number(Reader *reader, Word *word) {
    return read_word(reader, "a number", "+-", word);
}

static bool parse_integer(const Reader *reader, Word word, int64_t *value) {
    char *end;
    errno = 0;
    *value = strtoll(word.text, &end, 10);
    return (!errno && !*end) ||
           REFUSE(reader, word.offset, "expected a whole number of at most 64 bits");
}

static bool parse_real(const Reader *reader, Word word, double *value) {
    return real_from_text(word.text, value) || REFUSE(reader, word.offset, "expected a number");
}

static bool read_integer(Reader *reader, int64_t *value) {
    Word word;
    return read_number(reader, &word) && parse_integer(reader, word, value);
}

// The byte that an escape stands for, or 0. It leaves the reader at the escape's last byte.
static char read_escape(Reader *reader) {
    const char *text = reader->source->text + ++reader->at;
    if (*text == '"' || *text == '\\') {
        return *text;
    }
    if (*text != 'x' || strspn(text + 1, "0123456789abcdefABCDEF") < 2) {
        return '\0';
    }
    reader->at += 2;
    return (char)strtol((char[]){text[1], text[2], '\0'}, NULL, 16);
}

static bool read_string(Reader *reader, const char **string) {
    int32_t start = reader->at;
    if (peek(reader) != '"') {
        return REFUSE(reader, start, "expected a string in double quotes");
    }
    Text text = {.arena = reader->arena};
    for (reader->at++; peek(reader) != '"'; reader->at++) {
        if (at_line_end(reader)) {
            return REFUSE(reader, start, "this string is never closed");
        }
        int32_t place = reader->at;
        char byte = peek(reader);
        if (byte == '\\') {
            byte = read_escape(reader);
        }
        if (!byte) {
            return REFUSE(reader, place,
                          "a string holds no NUL, and no escape but \\\", \\\\ and \\xNN");
        }
        text_append(&text, &byte, 1);
    }
    advance(reader, 1);
    *string = text_string(&text);
    return true;
}

static bool refuse_unknown(const Reader *reader, Word word, const char *what, Spelling spelling) {
    if (spelling.nearest) {
        return REFUSE(reader, word.offset, "there is no %s `%s`; did you mean `%s`?", what,
                      word.text, spelling.nearest);
    }
    return REFUSE(reader, word.offset, "there is no %s `%s`", what, word.text);
}

// The names of an enum's values.
typedef struct {
    const char *what;
    int count;
    const char *(*name)(int value);
} Choices;

#define CHOICES(choices, what, count, expression)  \
    static const char *choices##_name(int value) { \
        return expression;                         \
    }                                              \
    static const Choices choices = {what, count, choices##_name}

CHOICES(stages, "pass", STAGE_COUNT, stage_name((Stage)value));
CHOICES(roles, "role", ROLE_COUNT, role_name((Role)value));
CHOICES(dtypes, "type", DTYPE_COUNT, dtype_name((DType)value));
CHOICES(clips, "clipping", CLIP_KIND_COUNT, clip_kind_name((ClipKind)value));
CHOICES(ops, "op", OP_COUNT, op_info((Op)value)->name);

static bool read_choice(Reader *reader, const Choices *choices, int *value) {
    Word word;
    if (!read_word(reader, "a name", "", &word)) {
        return REFUSE(reader, word.offset, "expected the %s here", choices->what);
    }
    for (*value = 0; *value < choices->count; ++*value) {
        if (strcmp(choices->name(*value), word.text) == 0) {
            return true;
        }
    }
    Spelling spelling = {.wanted = word.text};
    for (int i = 0; i < choices->count; i++) {
        spelling_consider(&spelling, choices->name(i));
    }
    return refuse_unknown(reader, word, choices->what, spelling);
}

static bool read_dtype(Reader *reader, DType *dtype) {
    int value = 0;
    bool found = read_choice(reader, &dtypes, &value);
    *dtype = (DType)value;
    return found;
}

// [a,b,c], with a number for each axis.
static bool read_list(Reader *reader, int64_t *items, int32_t *count) {
    if (!expect(reader, "[")) {
        return false;
    }
    for (*count = 0; !accept(reader, "]"); ++*count) {
        if (*count && !accept(reader, ",")) {
            return REFUSE(reader, reader->at, "expected `,` or `]`");
        }
        if (*count == MAX_RANK) {
            return REFUSE(reader, reader->at, "a tensor has at most %d axes", MAX_RANK);
        }
        if (!read_integer(reader, &items[*count])) {
            return false;
        }
    }
    return true;
}

static bool read_type(Reader *reader, Type *type) {
    return expect(reader, ":") && read_dtype(reader, &type->dtype) &&
           read_list(reader, type->sizes, &type->rank);
}

static bool read_header(Reader *reader) {
    Word release;
    if (!expect(reader, LOWERED_MARK) || !read_word(reader, "the release", "+-", &release)) {
        return false;
    }
    if (strcmp(release.text, AMPC_RELEASE) != 0) {
        return REFUSE(reader, release.offset,
                      "ampc %s printed this text, and ampc " AMPC_RELEASE " reads only its own; "
                      "print it again from the model with `--emit ir`, and repeat any edits",
                      release.text);
    }
    int stage;
    if (!expect(reader, "after") || !read_choice(reader, &stages, &stage)) {
        return false;
    }
    reader->program->stage = (Stage)stage;
    return end_line(reader);
}

static bool read_field(Reader *reader, FieldKind kind, void *member) {
    Word word;
    switch (kind) {
    case FIELD_INTEGER:
        return read_integer(reader, member);
    case FIELD_REAL:
        return read_number(reader, &word) && parse_real(reader, word, member);
    case FIELD_DTYPE:
        return read_dtype(reader, member);
    case FIELD_STRING:
        break;
    }
    return read_string(reader, member);
}

static bool read_fields(Reader *reader, Fields fields, void *record) {
    for (int i = 0; i < fields.count; i++) {
        const Field *field = &fields.items[i];
        if (!expect(reader, field->name) || !expect(reader, "=") ||
            !read_field(reader, field->kind, (char *)record + field->offset)) {
            return false;
        }
    }
    return end_line(reader);
}

static bool read_loss_scale(Reader *reader, LossScale *scale) {
    if (!expect(reader, "loss_scale")) {
        return false;
    }
    scale->dynamic = accept(reader, "dynamic");
    if (!scale->dynamic && !accept(reader, "fixed")) {
        return REFUSE(reader, reader->at, "expected `dynamic` or `fixed`");
    }
    return read_fields(reader, loss_scale_fields(scale->dynamic), scale);
}

static bool read_clip(Reader *reader, Clip *clip) {
    int kind;
    if (!expect(reader, "clip") || !read_choice(reader, &clips, &kind)) {
        return false;
    }
    clip->kind = (ClipKind)kind;
    return read_fields(reader, clip_fields(clip->kind), clip);
}

// A line of one word, which may be absent.
static bool read_switch(Reader *reader, const char *word, bool *is_on) {
    *is_on = accept(reader, word);
    return !*is_on || end_line(reader);
}

static bool read_settings(Reader *reader) {
    Program *program = reader->program;
    Settings *settings = &program->settings;
    if (!expect(reader, "settings") || !read_fields(reader, settings_fields(), settings) ||
        !read_loss_scale(reader, &settings->loss_scale) || !read_clip(reader, &settings->clip)) {
        return false;
    }
    if (!read_switch(reader, "no_master_weights", &settings->no_master_weights) ||
        !read_switch(reader, "allow_tf32", &settings->allows_tf32)) {
        return false;
    }
    if (accept(reader, "sharded") && !read_fields(reader, sharding_fields(), settings)) {
        return false;
    }
    if (accept(reader, "needs_full_rows") &&
        !(read_string(reader, &program->needs_full_rows) && end_line(reader))) {
        return false;
    }
    if (accept(reader, "batch_statistics") &&
        !read_fields(reader, statistics_fields(), &program->batch_statistics)) {
        return false;
    }
    while (accept(reader, "site")) {
        IndexSite site = {0};
        if (!read_fields(reader, site_fields(), &site)) {
            return false;
        }
        PUSH(reader->arena, program->sites, site);
    }
    while (accept(reader, "lora")) {
        Lora lora = {.rslora = accept(reader, "rslora")};
        if (!read_fields(reader, lora_fields(), &lora)) {
            return false;
        }
        PUSH(reader->arena, program->loras, lora);
    }
    return true;
}

static bool read_variable_name(Reader *reader, Word *name) {
    int32_t start = reader->at;
    bool found = expect(reader, "@") &&
                 (peek(reader) == '"' ? read_string(reader, &name->text)
                                      : read_word(reader, "a variable's name", "", name));
    name->offset = start;
    return found;
}

static bool read_reference(Reader *reader, VariableId *id) {
    const Program *program = reader->program;
    Word name;
    if (!read_variable_name(reader, &name)) {
        return false;
    }
    *id = program_find(program, name.text);
    if (*id != NONE) {
        return true;
    }
    Spelling spelling = {.wanted = name.text};
    for (VariableId other = 0; other < program->variables.count; other++) {
        spelling_consider(&spelling, program->variables.items[other].name);
    }
    return refuse_unknown(reader, name, "variable", spelling);
}

static bool read_variable(Reader *reader) {
    Program *program = reader->program;
    const Origin *origin = origin_here(reader);
    int role;
    Word name;
    Type type = {0};
    VariableId owner = NONE;
    if (!read_choice(reader, &roles, &role) || !read_variable_name(reader, &name) ||
        !read_type(reader, &type) || (accept(reader, "of") && !read_reference(reader, &owner))) {
        return false;
    }
    if (program_find(program, name.text) != NONE) {
        return REFUSE(reader, name.offset, "@%s is declared twice", name.text);
    }
    VariableId id = program_add_variable(program, name.text, (Role)role, type);
    program->variables.items[id].owner = owner;
    program->variables.items[id].trained = accept(reader, "trained");
    if (accept(reader, "nf4")) {
        program->variables.items[id].packing =
            accept(reader, "transposed") ? PACKED_NF4_TRANSPOSED : PACKED_NF4;
    }
    program->variables.items[id].origin = origin;
    return end_line(reader);
}

static bool read_value_name(Reader *reader, Word *name) {
    int32_t start = reader->at;
    bool found = expect(reader, "%") && read_word(reader, "a value's name", "", name);
    name->offset = start;
    return found;
}

static bool read_operand(Reader *reader, Ids *operands) {
    Word name;
    if (!read_value_name(reader, &name)) {
        return false;
    }
    NodeId id = table_get(&reader->values, name.text, strlen(name.text));
    if (id == NONE) {
        return REFUSE(reader, name.offset, "%%%s is not defined above this line of `%s`", name.text,
                      region_name(reader->region));
    }
    PUSH(reader->arena, *operands, id);
    return true;
}

static bool read_operands(Reader *reader, Node *node) {
    Ids operands = {0};
    bool sound = !op_names_variable(node->op) || read_reference(reader, &node->variable);
    if (node->op == OP_STORE) {
        sound = sound && expect(reader, ",") && read_operand(reader, &operands) &&
                (!accept(reader, "if") || read_operand(reader, &operands));
    } else if (node->op == OP_COMBINE) {
        sound = sound && (!accept(reader, "if") || read_operand(reader, &operands));
    } else {
        bool more = op_names_variable(node->op) ? accept(reader, ",") : peek(reader) == '%';
        for (; sound && more; more = accept(reader, ",")) {
            sound = read_operand(reader, &operands);
        }
    }
    node->operands = operands.items;
    node->operand_count = operands.count;
    return sound;
}

static bool read_constant(Reader *reader, Node *node) {
    Word word;
    if (!read_number(reader, &word) || !read_type(reader, &node->type)) {
        return false;
    }
    if (node->type.dtype == DTYPE_BOOL) {
        node->constant.integer = strcmp(word.text, "true") == 0;
        return node->constant.integer || strcmp(word.text, "false") == 0 ||
               REFUSE(reader, word.offset, "expected `true` or `false`");
    }
    if (!dtype_is_real(node->type.dtype)) {
        return parse_integer(reader, word, &node->constant.integer);
    }
    double real;
    bool sound = parse_real(reader, word, &real);
    node->constant = scalar_from_double(real, node->type.dtype);
    return sound;
}

// An attribute as it is written. One that is no list has one item.
typedef struct {
    int32_t offset, count;
    bool is_list;
    int64_t items[MAX_RANK];
} Written;

static bool read_attribute(Reader *reader, Attribute attribute, Written *written) {
    *written = (Written){.offset = reader->at, .count = 1, .is_list = attribute.is_list};
    return expect(reader, arena_string(reader->arena, attribute.name, (size_t)attribute.length)) &&
           expect(reader, "=") &&
           (attribute.is_list ? read_list(reader, written->items, &written->count)
                              : read_integer(reader, written->items));
}

// What follows the operands. How long a list must be is known only from the type after it.
static bool read_details(Reader *reader, Node *node) {
    if (node->op == OP_CONSTANT) {
        return read_constant(reader, node);
    }
    const char *names = op_info(node->op)->attributes;
    Written all[MAX_ATTRIBUTES];
    int count = 0;
    for (Attribute attribute; next_attribute(&names, &attribute); count++) {
        if (!read_attribute(reader, attribute, &all[count])) {
            return false;
        }
    }
    if (!op_is_effect(node->op) && !read_type(reader, &node->type)) {
        return false;
    }
    for (int i = 0, at = 0; i < count; at += all[i++].count) {
        if (all[i].is_list && all[i].count != node_list_length(node)) {
            return REFUSE(reader, all[i].offset, "%s has %d axes%s, not %d",
                          type_name(node->type).text, node_list_length(node),
                          op_is_convolution(node->op) ? " to convolve" : "", all[i].count);
        }
        if (at + all[i].count > MAX_ATTRIBUTES) {
            return REFUSE(reader, all[i].offset, "a convolution runs over at most 3 axes");
        }
        memcpy(node->attributes + at, all[i].items, (size_t)all[i].count * sizeof(int64_t));
    }
    return true;
}

static bool read_marks(Reader *reader, Node *node) {
    int32_t start = reader->at;
    int64_t segment = 0;
    if (accept(reader, "recompute")) {
        if (!expect(reader, "=") || !read_integer(reader, &segment)) {
            return false;
        }
        if (segment < 1 || segment > INT32_MAX) {
            return REFUSE(reader, start, "`recompute` takes a number from 1 to %d", INT32_MAX);
        }
    }
    node->segment = (int32_t)segment;
    node->minds_rows = accept(reader, "minds_rows");
    return true;
}

static bool read_node(Reader *reader, Builder *builder) {
    Node node = {.origin = origin_here(reader), .maker = stage_as_maker(STAGE_EXPAND)};
    Word name = {NULL, reader->at};
    if (program_count_nodes(reader->program) == MAX_LOWERED_NODES) {
        return REFUSE(reader, reader->at, "the program has more than the limit of %d operations",
                      MAX_LOWERED_NODES);
    }
    if (peek(reader) == '%' && !(read_value_name(reader, &name) && expect(reader, "="))) {
        return false;
    }
    if (name.text && table_get(&reader->values, name.text, strlen(name.text)) != NONE) {
        return REFUSE(reader, name.offset, "%%%s is defined twice in `%s`", name.text,
                      region_name(reader->region));
    }
    int op;
    if (!read_choice(reader, &ops, &op)) {
        return false;
    }
    node.op = (Op)op;
    if (op_is_effect(node.op) == (name.text != NULL)) {
        return REFUSE(reader, name.offset, "`%s` %s", op_info(node.op)->name,
                      name.text ? "has no result to name" : "needs `%NAME =` before it");
    }
    if (!read_operands(reader, &node) || !read_details(reader, &node) ||
        !read_marks(reader, &node)) {
        return false;
    }
    node.label = name.text && is_label(name.text) ? name.text : NULL;
    NodeId id = build_node(builder, node);
    if (name.text) {
        table_set(reader->arena, &reader->values, name.text, strlen(name.text), id);
    }
    return end_line(reader);
}

// Starts after the region's name.
static bool read_region(Reader *reader, Region region) {
    Builder builder = {.program = reader->program, .graph = &reader->program->regions[region]};
    reader->region = region;
    reader->values = (Table){0};
    int32_t start = reader->at;
    if (!expect(reader, "{") || !end_line(reader)) {
        return false;
    }
    while (!accept(reader, "}")) {
        if (at_end(reader)) {
            return REFUSE(reader, start, "`%s` is never closed", region_name(region));
        }
        if (!read_node(reader, &builder)) {
            return false;
        }
    }
    return end_line(reader);
}

static bool read_program(Reader *reader) {
    if (!read_header(reader) || !read_settings(reader)) {
        return false;
    }
    while (!accept(reader, region_name(REGION_INIT))) {
        if (!read_variable(reader)) {
            return false;
        }
    }
    for (int region = 0; region < REGION_COUNT; region++) {
        if ((region != REGION_INIT && !expect(reader, region_name((Region)region))) ||
            !read_region(reader, (Region)region)) {
            return false;
        }
    }
    return at_end(reader) || REFUSE(reader, reader->at, "nothing may follow `eval`");
}

static Reader start_reading(const Source *source) {
    Reader reader = {.source = source};
    advance(&reader, (size_t)source_start(source));
    skip_blank_lines(&reader);
    return reader;
}

bool lowered_recognise(const Source *source) {
    Reader reader = start_reading(source);
    return accept(&reader, LOWERED_MARK);
}

Program *lowered_read(Arena *arena, const Source *source, Error *error) {
    Reader reader = start_reading(source);
    reader.arena = arena;
    reader.program = program_create(arena);
    reader.error = error;
    return read_program(&reader) ? reader.program : NULL;
}
