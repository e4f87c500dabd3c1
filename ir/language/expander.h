// The state of an expansion, and what its parts offer one another.
//
// The expander is an interpreter: it runs the model's statements once for each region. Work on
// compile-time values happens at once, and work on tensors appends nodes to the region's graph.
// The top-level statements run anew in each region, so a tensor never outlives its graph.
#pragma once

#include "base/config.h"
#include "base/spelling.h"
#include "ir/build.h"
#include "ir/language/habits.h"
#include "ir/language/limits.h"
#include "ir/language/syntax.h"
#include "ir/language/value.h"
#include "ir/rows.h"

typedef struct Expander Expander;

typedef struct {
    enum {
        BINDING_UNBOUND,
        BINDING_VALUE,
        BINDING_VARIABLE
    } kind;
    int32_t offset; // Of the statement that bound it.
    Value value;
    VariableId variable;
} Binding;

// For messages.
#define USUAL_OPTIMIZER "optimizer (p, g, lr) { return adamw(p, g, lr) }"

// What the outermost frame is running, which decides what the calls under it may do.
typedef enum {
    PURPOSE_DECLARATION,
    PURPOSE_FORWARD,
    PURPOSE_BACKWARD,
    PURPOSE_OPTIMIZER,
    PURPOSE_SETTING,
} Purpose;

// One activation of a routine, or of a top-level statement.
typedef struct Frame {
    const Statement *statement;
    const struct Frame *caller;
    Purpose purpose;
    Binding *locals;
    Origin place;         // Where it is now, in which scope, and who called it.
    const Origin *origin; // The last lasting copy of `place`.
    int32_t entry;        // Tells this entry into the scope from every other.
    const char *custom;   // The function in progress that has a `backward`, or NULL.
    Causes decisions;     // Of its conditions and loops so far.
    Value result;
} Frame;

// A function written in C. Its arguments come in the order of its signature.
typedef struct {
    const char *signature;
    Value (*run)(Expander *expander, const Value *arguments);
    int variant; // Tells apart the rows that share `run`.
} Builtin;

typedef struct {
    const Statement *declaration;
    const Statement *backward; // May be NULL.
    const Builtin *builtin;    // NULL where the declaration has the body.
} Function;

typedef struct {
    ARRAY(Function *) list;
    Table names;
} Functions;

// A config.json or an adapter_config.json.
typedef struct {
    const char *path;     // NULL where none is given.
    const Source *source; // If it has been read.
    bool is_open;
    json_t *json; // Once it is open, NULL means that there is no such file.
} Config;

// A call of `config` or `adapter_config`.
typedef struct {
    ConfigKind kind;
    Value keys, fallback, missing, value;
    const char *key; // The one that the file has, or NULL.
    bool has_file;
} Reading;

// A top-level `const`, `input`, `param`, `state` or call.
typedef struct {
    const Statement *statement;
    const Statement *define; // The -D that replaces a const, or NULL.
    bool started;            // In this region.
    Binding binding;
    // The rest are a const's.
    Causes itself, sources;
    bool sizes_input;
    ARRAY(Reading) readings;
} Global;

// X(id, name, default). Under f16, that of `loss_scale` is dynamic() instead.
#define SETTINGS(X)                              \
    X(PRECISION, "precision", "f16")             \
    X(ALLOW_TF32, "allow_tf32", "false")         \
    X(ACCUMULATE, "accumulate", "1")             \
    X(LR, "lr", NULL)                            \
    X(LOSS_SCALE, "loss_scale", "1")             \
    X(CLIP, "clip", "none")                      \
    X(EMA, "ema", "none")                        \
    X(TRAINABLE, "trainable", "[\"*\"]")         \
    X(MASTER_WEIGHTS, "master_weights", "true")  \
    X(QUANTIZE, "quantize", "none")              \
    X(UNQUANTIZED, "unquantized", "none")        \
    X(RECOMPUTE, "recompute", "[]")              \
    X(OPTIMIZER_SHARDS, "optimizer_shards", "1") \
    X(MAX_SKIPS, "max_skips", "50")

typedef enum {
#define X(id, name, fallback) SETTING_##id,
    SETTINGS(X)
#undef X
} Setting;

enum {
    SETTING_COUNT = SETTING_MAX_SKIPS + 1
};

// A file of the model.
typedef struct {
    const Source *source;
    Ids imports;
    int32_t visit; // The last search that came by.
} File;

// All that the files, the -D options and the library declare.
typedef struct {
    ARRAY(File) files;
    Table file_names;
    int32_t visits;
    size_t bytes; // Of all its text.
    int32_t const_count;
    Functions own, library;
    ARRAY(Global *) globals;
    Table global_names;
    const Statement *forward, *optimizer;     // May be NULL.
    const Statement *settings[SETTING_COUNT]; // NULL for a default.
} Model;

typedef struct {
    bool varies;  // It depends on a variable.
    bool derived; // Its copy in `init` reads a parameter or a state.
    NodeId copy;  // In `init`, or NONE.
} Facts;

// A variable, as the region being built sees it.
typedef struct {
    NodeId loaded, current;
    const Origin *stored_at;
} Contents;

// The state that starts afresh with each region.
typedef struct {
    Region region;
    int32_t root_entry;
    NodeId seed, counter, step, total_steps;
    ARRAY(Facts) facts;       // By node; may lag behind the graph.
    ARRAY(Rows) rows;         // Likewise.
    ARRAY(Contents) contents; // By variable; may lag behind the program.
    Table results;            // The metrics and outputs so far.
    Table layer_calls;        // Where a library function first met a tensor in a scope.
} RegionState;

// A pattern that `matches` was given.
typedef struct {
    const char *pattern;
    const Origin *origin;
    bool fits;
} Glob;

struct Expander {
    Arena *arena;
    Failure failure;
    Program *program;
    Model model;
    RegionState now;
    Builder builder;
    Frame *frame;
    const Builtin *builtin; // The one that is running, or NULL.
    VariableId updating;    // The parameter whose `optimizer` is running, or NONE.
    int depth;
    int64_t steps;
    int64_t streams;
    int32_t entries;
    Table declared; // Pairs of an entry and a variable.
    Table warned;
    ARRAY(Glob) globs;
    Table glob_names;
    Table lora_scopes;
    SourceSet *sources;
    Config configs[CONFIG_KINDS];
    Global *declaring; // The innermost one that is running, or NULL.
    CauseTable cause_table;
    Causes operands;              // Of the parts of the current expression so far.
    Causes guards;                // Of the conditions and loops around the current place.
    Causes shaping[REGION_COUNT]; // Of what each region gives and stores.
    ARRAY(Causes) declarations;   // By variable; may lag behind the program.
    bool quantizes;
    const List *unquantized; // Globs, or NULL for the head.
};

// expander.c

// Fails at the current place.
__attribute__((format(printf, 2, 3))) _Noreturn void fail_here(Expander *expander,
                                                               const char *format, ...);
// Warns once for each text and place, however often that is expanded.
void warn_once(Expander *expander, const Origin *origin, const char *message);
// "; did you mean 'NAME'?", or "" for NULL.
const char *did_you_mean(Expander *expander, const char *nearest);
// Counts work against the limits.
void count_steps(Expander *expander, int64_t steps);
// Goes one level deeper; the caller decrements `depth` again.
void go_deeper(Expander *expander);
void move_to(Expander *expander, int32_t offset);
const Origin *origin_here(Expander *expander);
const Origin *origin_of(Expander *expander, const Statement *statement);
// The builder of the current region, set to the current place.
Builder *builder_of(Expander *expander);
Type type_at(const Expander *expander, NodeId node);
// A frame for the statement that nothing called, in the root scope.
Frame new_frame(Expander *expander, const Statement *statement, Purpose purpose);
bool is_training(const Expander *expander);
void add_causes(Expander *expander, Causes *causes, Causes more);
// Notes that the region gives or stores this value, at the current place.
void note_shaping(Expander *expander, Value value);

#define FAIL_ON(expander, statement, ...) \
    stop_at(&(expander)->failure, origin_of(expander, statement), __VA_ARGS__)

// imports.c

// The top-level statements of the model, with those of each import in its place.
Block gather_statements(Expander *expander);
// Whether `file` imports `other`, directly or not.
bool imports_file(Expander *expander, const Source *file, const Source *other);
// Counts text against the limit.
void count_bytes(Expander *expander, const Source *source);

// model.c

void load_model(Expander *expander, const Strings *defines);
// Returns NULL where there is none.
Function *find_function(const Functions *functions, const char *name);
Global *find_global(const Model *model, const char *name);
// The function that the current place means by this name, or NULL.
const Function *visible_function(const Expander *expander, const char *name);
// Offers the names that a model may call.
void consider_functions(Spelling *spelling, const Functions *functions);
const char *setting_name(Setting setting);
// For text that is no file. It keeps the strings.
const Source *make_source(Arena *arena, const char *name, const char *text, bool is_library);

// expect.c

Value string_value(Expander *expander, const char *string);
// Keeps the items, which must lie in the arena.
Value list_value(Expander *expander, const Value *items, int64_t count);
// Room for the items of a list.
Value *new_items(Expander *expander, int64_t count);
// The type that a numeric value has as a tensor.
Type value_type(Expander *expander, Value value);

// As `{EXPR}` inserts it.
const char *value_text(Expander *expander, Value value);
// For messages: "the integer 3", "a tensor f32[8,20]".
const char *describe_value(Expander *expander, Value value);

// These fail with "WHAT must be ..., not ...".
_Noreturn void refuse_value(Expander *expander, Value value, const char *what, const char *wanted);
bool expect_bool(Expander *expander, Value value, const char *what);
int64_t expect_integer(Expander *expander, Value value, const char *what);
int64_t expect_within(Expander *expander, Value value, const char *what, int64_t least,
                      int64_t most);
double expect_real(Expander *expander, Value value, const char *what);
const char *expect_string(Expander *expander, Value value, const char *what);
DType expect_dtype(Expander *expander, Value value, const char *what);
const List *expect_list(Expander *expander, Value value, const char *what);
// f16, bf16 or f32.
DType expect_precision(Expander *expander, Value value);
// Counts a negative axis from the end.
int expect_axis(Expander *expander, Value value, Type of);
// A list of sizes, as an f32 type within the limits. With `elements` above 0, one size may be -1.
Type expect_shape(Expander *expander, Value value, int64_t elements);

// names.c

// The local or top-level binding, or NULL.
const Binding *find_binding(Expander *expander, Name name);
Value read_name(Expander *expander, Name name);
void bind_value(Expander *expander, Name name, Value value);
// Runs the statement, unless it has run in this region.
void run_global(Expander *expander, Global *global);

// argument_order.c

// Refuses a call of the library that is in PyTorch's order. An argument that is not given is none.
void check_argument_order(Expander *expander, const Function *function, const Expression *call,
                          const Value *arguments);

// unknown.c

// The advice on a habit of that name, or else the nearest spelling, or else `otherwise`.
const char *advise_on(Expander *expander, HabitKind kind, const Spelling *spelling,
                      const char *otherwise);
// The same, for a name that is used as a function, a method or an attribute.
const char *advise_on_function(Expander *expander, const char *name, const char *otherwise);
// "linear(x, out, bias)"
const char *signature_of(Expander *expander, const Function *function);
_Noreturn void refuse_function(Expander *expander, const char *name);
_Noreturn void refuse_extra_argument(Expander *expander, const Function *function);
_Noreturn void refuse_argument(Expander *expander, const Function *function, const char *keyword);

// expression.c, subscript.c, statement.c and call.c

Value evaluate_expression(Expander *expander, const Expression *expression);
Value evaluate_index(Expander *expander, const Expression *index);
Value evaluate_call(Expander *expander, const Expression *expression);
// A call that stands alone.
void run_call(Expander *expander, const Expression *call);
// Runs the current frame's body, and stays at the `return`.
Value run_routine(Expander *expander);
// Gives each parameter of the current frame its value.
void bind_arguments(Expander *expander, const Value *arguments);

// constants.c and tensors.c

Value apply_operator(Expander *expander, Operator operation, Value a, Value b);
// For operands of which none is a tensor, or one is not numeric.
Value apply_to_constants(Expander *expander, Operator operation, Value a, Value b);
Value apply_where(Expander *expander, Value condition, Value a, Value b);
// The type in which arithmetic on the two is done.
DType common_dtype(DType a, DType b);
// Whether the type holds the number; a real type holds any, rounded.
bool dtype_holds(DType dtype, double number);
// Fails unless the value is numeric.
Type numeric_type(Expander *expander, Value value, const char *what);
// A numeric value as a tensor: of its own element type, of i32 or f32, or of the given type.
NodeId to_tensor(Expander *expander, Value value, const char *what);
NodeId promote_value(Expander *expander, Value value, const char *what);
NodeId convert_value(Expander *expander, Value value, DType dtype, const char *what);
// These fail unless the rank or the type is within the limits.
void check_rank(Expander *expander, int rank);
Type checked_type(Expander *expander, Type type);
// Whether NumPy would broadcast the two, and to which shape.
bool common_shape(Type a, Type b, Type *shape);
bool broadcasts_to(Type from, Type to);
// Converts a numeric value and broadcasts it, implicitly, to exactly this type.
NodeId fit_value(Expander *expander, Value value, Type type, const char *what);

// facts.c

// Valid until the next call that follows a new node.
Facts *facts_of(Expander *expander, NodeId node);
Rows rows_of(Expander *expander, NodeId node);
// Whether it is a tensor that comes from an input with rows, but has none.
bool has_lost_rows(Expander *expander, Value value);
// For each element, its row, as a tensor that broadcasts to this one; NONE where that is unknown.
NodeId build_row_numbers(Expander *expander, NodeId node);

// variables.c and first_value.c

VariableId declare_input(Expander *expander, const Statement *statement);
// A `param` or a `state`.
VariableId declare_kept(Expander *expander, const Statement *statement);
// The value that the variable has at this point of the region.
NodeId read_variable(Expander *expander, VariableId variable);
void store_state(Expander *expander, const Statement *statement);
// Ends a region with one store for each state that it changed.
void emit_stores(Expander *expander);
// Copies the nodes that compute the value into `init`, and stores it there.
void emit_first_value(Expander *expander, VariableId variable, NodeId value);

// results.c

// A `metric` or an `output`.
void declare_result(Expander *expander, const Statement *statement);
// Emits the objective of a loss or a metric, and returns its values.
NodeId emit_objective(Expander *expander, const char *name, Value value, const char *what);

// config.c

// Decides which files `config` and `adapter_config` will read.
void choose_configs(Expander *expander);
void close_configs(Expander *expander);

// quantize.c

// Sets the `packing` of parameters, once the regions are pruned.
void choose_quantized(Expander *expander);

// record.c

// Fills in the program's constants, once the last region is open.
void record_constants(Expander *expander);

// settings.c

// Fills in the program's settings, and marks the parameters that `trainable` names as trained.
// Returns `lr`, or NONE where it is not set.
NodeId apply_settings(Expander *expander);

// The built-in functions, in tables that end with an empty row.
extern const Builtin value_builtins[], layout_builtins[], product_builtins[], lookup_builtins[],
    setting_builtins[], config_builtins[];

bool glob_fits(Expander *expander, const char *pattern, const char *name);
// Warns of each pattern of `matches` that fits no parameter.
void check_globs(Expander *expander);
