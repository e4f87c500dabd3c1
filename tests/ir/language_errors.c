// Each mistake in a model is refused with its place and its cause.
#include "base/integer.h"
#include "base/text.h"
#include "tests/ir/language_support.h"

#include <criterion/criterion.h>

typedef struct {
    const char *text, *message;
} Case;

static void check_refusals(const char *before, const char *after, const Case *cases, int count) {
    Arena arena = {0};
    for (int i = 0; i < count; i++) {
        expect_refusal(arena_format(&arena, "%s%s%s", before, cases[i].text, after), NULL,
                       cases[i].message);
    }
    arena_release(&arena);
}

#define INPUTS \
    "const batch = 4\ninput x : f32[batch, 3]\ninput label : i32[batch]\nparam w = ones([3, 2])\n"

Test(language, a_message_has_place_caret_shapes_and_calls) {
    Arena arena = {0};
    Error error;
    const char *text = INPUTS "fn inner(h) {\r\n\treturn \"\xc3\xa9\" != 1 and matmul(h, h)\r\n}\r"
                              "fn block(h) { return inner(h) }\n"
                              "forward { loss = block@h.{1}(x) }" TRAINS;
    cr_assert_null(try_expand(&arena, text, NULL, &error));
    expect_text(error.message,
                "model.ir:6:22: error: matmul: cannot multiply f32[4,3] by f32[4,3]: the inner "
                "sizes differ\n"
                "  \treturn \"\xc3\xa9\" != 1 and matmul(h, h)\n"
                "  \t                    ^\n"
                "  in inner@h.1, called at model.ir:8:22\n"
                "  in block@h.1, called at model.ir:9:18",
                text);
    text = "\xef\xbb\xbf"
           "forward { output y = linear(ones([2]), 0) }";
    cr_assert_null(try_expand(&arena, text, NULL, &error));
    expect_text(error.message,
                "model.ir:1:22: error: linear: 'out' must be an integer of at least 1, not the "
                "integer 0\n"
                "  forward { output y = linear(ones([2]), 0) }\n"
                "                       ^",
                text);
    arena_release(&arena);
}

Test(language, refuses_bad_syntax) {
    static const Case cases[] = {
        {"", "model.ir has no 'forward' block"},
        {"\xff\xfe#", "model.ir is UTF-16"},
        {"\n# caf\xe9\n", "not UTF-8 text: line 2 holds the byte 0xe9"},
        {"# \xc0\x80", "not UTF-8"},
        {"# \xed\xa0\x80", "not UTF-8"},
        {"const a =\xc2\xa0", "1:10: error: unexpected character U+00A0"},
        {"const a = 1;", "a line end closes a statement"},
        {"const a = 'x'", "double quotes"},
        {"const a = 3x", "1:11: error: this is not a number"},
        {"const a = 1.2.3", "this is not a number"},
        {"const a = 9223372036854775808", "does not fit in 64 bits"},
        {"const a = 1e999", "too large"},
        {"const a = \"b\n\"", "1:11: error: this string is not closed"},
        {"const a = \"\\q\"", "unknown escape"},
        {"const a = \"\\", "unknown escape"},
        {"const a = \"{1 2}\"", "expected '}', but found '2'"},
        {"const a = 1 +\n2", "1:14: error: expected an expression, but the line ends"},
        {"const a = 1 2", "expected the end of the line, but found '2'"},
        {"const a = 1 < 2 < 3", "1:17: error: comparisons do not chain"},
        {"const a = f(1\nconst b = 2",
         "1:12: error: this '(' is not closed: expected ')' by line 2"},
        {"const a = [1 2]", "expected ',' or ']', but found '2'"},
        {"const a = b[]", "expected an index"},
        {"const a = f(b=1, 2)", "needs a name too"},
        {"const a = b @ c", "a matrix multiplication is written matmul(a, b)"},
        {"const = 1", "at the top level a name is bound by 'const'"},
        {"cosnt a = 1", "unknown statement 'cosnt'; did you mean 'const'?"},
        {"optimiser (p, g, lr) {}", "did you mean 'optimizer'?"},
        {"model {}", "a statement cannot start with 'model'"},
        {"}", "expected a statement, but found '}'"},
        {"input x f32[1]", "expected ':'"},
        {"import x", "expected a string"},
        {"import \"{1}\"", "an import takes a path"},
        {"forward {\nx = 1\n", "1:9: error: this '{' is not closed"},
        {"forward { x + 1 }", "expected '=', '<-' or '(' after 'x', but found '+'"},
        {"forward { f(x) + 1 }", "the value of this expression is not used"},
        {"forward { else { } }", "cannot start with 'else'"},
        {"forward { for i in 3 { } }", "expected '..'"},
        {"forward { return 1 }", "'return' cannot stand in 'forward'"},
        {"forward { const a = 1 }", "it belongs at the top level"},
        {"if true { }", "'if' cannot stand at the top level"},
        {"fn f() { metric m = 1 }", "'metric' cannot stand in a 'fn'; it belongs in 'forward'"},
        {"optimizer (p, g, lr) { param w = 1 }", "'param' cannot stand in 'optimizer'"},
        {"backward f(grad) { state s = 1 }", "'state' cannot stand in a 'backward'"},
        {"fn f(a, a) { }", "two arguments are named 'a'"},
    };
    check_refusals("", "", cases, COUNT_OF(cases));
}

Test(language, refuses_bad_expressions) {
    static const Case cases[] = {
        {"lable", "5:18: error: unknown name 'lable'; did you mean 'label'?"},
        {"True", "did you mean 'true'?"},
        {"relu", "there is a function relu(...)"},
        {"rleu(x)", "unknown function 'rleu'; did you mean 'relu'?"},
        {"_rank(x)", "unknown function '_rank'; define it"},
        {"_slice(x, 0, 0, 1)", "unknown function '_slice'; define it"},
        {"linear(x)", "linear(x, out, bias) lacks its argument 'out'"},
        {"relu(x, 1)", "5:26: error: too many arguments for relu(x)"},
        {"sum(x, kep=true)", "has no argument 'kep'; did you mean 'keep'?"},
        {"sum(x, 0, axis=0)", "'axis' of sum is given twice"},
        {"linear@a..b(x, 1)", "the scope 'a..b' must be"},
        {"linear@{-1}(x, 1)", "the scope '-1' must be"},
        {"linear@{x}(x, 1)", "must be a compile-time value"},
        {"linear@ampc(x, 1)", "'ampc.weight': names that start with 'ampc.' are reserved"},
        {"linear(linear(x, 3), 3)", "'weight' is declared twice in one scope"},
        {"linear@a(linear@a(x, 2), 2)", "'a.weight' is f32[2,2] here, but f32[2,3] where"},
        {"linear@a(x, 2) + a.bias", "'a.bias' is not visible here"},
        {"1 / 0", "division by zero"},
        {"1 % 0", "division by zero"},
        {"1.0 // 0.0", "division by zero"},
        {"0 ** -1", "division by zero"},
        {"2 ** 63", "2 ** 63 does not fit in 64 bits"},
        {"2 ** 62 + 2 ** 62", "does not fit in 64 bits"},
        {"(-2) ** 63 - 1", "does not fit in 64 bits"},
        {"(-2) ** 63 // -1", "does not fit in 64 bits"},
        {"abs((-2) ** 63)", "does not fit in 64 bits"},
        {"label + 2 ** 31", "the integer 2147483648 does not fit in i32"},
        {"x + none", "cannot apply '+' to a tensor f32[4,3] and none"},
        {"x * [1, 2]", "cannot apply '*'"},
        {"x == [1]", "cannot compare a tensor with a list"},
        {"[x] == [x]", "cannot apply '=='"},
        {"\"a\" < \"b\"", "cannot apply '<'"},
        {"-none", "the operand of '-'"},
        {"not 1", "the operand of 'not' must be bool, not the integer 1"},
        {"true and x", "'and' takes only bool, not a tensor f32[4,3]"},
        {"x + w", "5:20: error: cannot broadcast f32[4,3] against f32[3,2]"},
        {"linear(x, 1) - label",
         "never gains leading axes implicitly; to match row with row, reshape it to [4, 1]"},
        {"x[:, :1] * sum(matmul(x, w), 1)", "never gains leading axes"},
        {"where(label > 0, ones([4, 4]), 0)", "never gains leading axes"},
        {"x[1:, :1] - label[1:]", "never gains leading axes"},
        {"take(w, label) + ones([5, 1, 1])", "never gains leading axes"},
        {"ones([4, 4]), label", "never gains leading axes"},
        {"x, w", "the weights must broadcast to f32[4,3], which f32[3,2] does not"},
        {"x, x, x", "the loss must be a tensor, or a pair"},
        {"x", "the loss depends on no trainable parameter"},
        {"detach(w)", "the loss depends on no trainable parameter"},
        {"where(x, 1, 0)", "where: the condition must be bool"},
        {"where(x > 0, none, 0)", "'a' must be a tensor or a number, not none"},
        {"x[4]", "index 4 is out of range for a size of 4, in a tensor f32[4,3]"},
        {"shape(x)[-3]", "index -3 is out of range"},
        {"x[0, 0, 0]", "too many indices: 3 for f32[4,3]"},
        {"x[..., ...]", "only one '...'"},
        {"x[label]", "write take(table, index)"},
        {"x[2:2]", "is empty"},
        {"x[:, 0:2:-1]", "is empty"},
        {"tensor([[1, 2], [3]])", "each item must be a list of 2, as the first is"},
        {"tensor([x, x])", "to join tensors, use stack"},
        {"tensor([])", "a list is empty"},
        {"tensor([0] * 1025)", "at most 1024 elements"},
        {"tensor([1.5], i32)", "does not fit in i32"},
        {"topk(x, 4)[0]", "'k' must be from 1 to 3"},
        {"var(x, 1, 0)", "'keep' must be"},
        {"gather(x, 1, x)", "an index must be u8 or i32"},
        {"scatter(x, 1, label[:, none], x[:2])", "'src' must be at least as large as the index"},
        {"scatter_reduce(x, 1, label[:, none], x, \"max\")", "'reduce' must be"},
        {"index(x, [x > 0])", "choose by a mask with where"},
        {"index(x, [none])", "holds no index"},
        {"bitwise_and(x, 1)", "'a' must be an integer or a bool"},
        {"reflection_pad(x, 1, 3, 0)", "an axis of 3 cannot give a padding of 3"},
        {"interpolate(x[:, none], 2, mode=\"bilinear\")", "or \"linear\" for the shape"},
        {"interpolate(x[:, none])", "give the result's 'size', or a 'scale'"},
        {"cross_entropy(x, label, weight=ones([4]))", "one number for each of the 3 classes"},
        {"x[::0]", "the step of a slice must not be 0"},
        {"x[:4 / 2]", "'/' gives a real, and '//' an integer"},
        {"shape(x)[0, 0]", "a list takes one integer or one slice"},
        {"batch[0]", "must be a tensor or a list"},
        {"len(x)", "must be a list"},
        {"zeros([0])", "a size must be at least 1, not 0"},
        {"zeros([rows])", "a size must be a compile-time integer"},
        {"zeros(3)", "a shape must be a list"},
        {"arange(0)", "'n' must be at least 1"},
        {"cast(x, 1)", "the type must be bool, u8"},
        {"reshape(x, [5, -1])", "f32[4,3] has 12 elements, which do not fill the shape [5, -1]"},
        {"reshape(x, [-1, -1])", "only one size may be -1"},
        {"permute(x, [0, 0])", "does not name each axis of f32[4,3] once"},
        {"transpose(label)", "i32[4] has no axis -2"},
        {"expand(x, [4, 6])", "does not broadcast to the shape [4, 6]"},
        {"concat([x, w], 0)", "f32[4,3] and f32[3,2] may differ only along axis 0"},
        {"concat([], 0)", "the list is empty"},
        {"pad(x, 0, -1, 0)", "'before' must be at least 0"},
        {"pad(x, 0, 1, 0, x)", "'value' must be a number, or a tensor of rank 0"},
        {"unfold(x, 1, 4)", "a window of 4 does not fit along axis 1"},
        {"sum(x, [1, -1])", "axis 1 is named twice"},
        {"mean(x, 2)", "mean: f32[4,3] has no axis 2"},
        {"matmul(x, label)", "each needs at least two axes"},
        {"matmul(ones([2, 1, 1]), ones([3, 1, 1]))", "the leading axes do not broadcast"},
        {"matmul(x, w, i32)", "'precision' must be f16, bf16 or f32"},
        {"take(w, x)", "an index must be u8 or i32"},
        {"take(w, 3)", "the index must be at most 2, not 3"},
        {"matches(w + 1, \"*\")", "must be a parameter itself"},
        {"require(batch > 4, \"only {batch}\")", "5:18: error: only 4\n"},
        {"require(rows > 0, \"\")", "true or false at compile time"},
        {"cross_entropy(x, label[:, none])",
         "cross_entropy: 'target' must be integers of shape [4]"},
        {"cross_entropy(x, label * 1.0)", "'target' must be integers"},
        {"cross_entropy(x, label, 2)", "'smoothing' must be from 0 to 1"},
        {"dropout(x, -0.1)", "'p' must be from 0 to 1"},
        {"linear(x, 2, bias=0)", "'bias' must be true or false"},
        {"conv2d(x, 1, 1)", "'x' must be a tensor of rank 4"},
        {"conv1d(x[none], 3, 1, groups=2)", "2 groups must divide"},
        {"conv1d(x[none], 3, 4)", "a window of 4 does not fit"},
        {"conv1d(x[none], 3, [1, 1])", "'kernel' must be a number or a list of 1"},
        {"conv(x[none], w[none])", "does not fit x of shape [1, 4, 3]"},
        {"max_pool2d(x[none], 2, padding=2)", "more than half"},
        {"stack([x, w])", "'list[1]' must be of the first one's shape, [4, 3]"},
        {"group_norm(x, 2)", "2 groups must divide the 3 channels"},
        {"gru(x[none], 2, w)", "'h' must be a tensor of shape [1, 2]"},
        {"conv_transpose2d(x[none, none], 1, 1, padding=2)", "leaves nothing of the result"},
        {"binary_cross_entropy_with_logits(x, label)", "of the logits' shape, [4, 3]"},
        {"rope(x)", "must be even"},
        {"rope(ones([2, 3, 4]), positions=arange(3))", "integers of the shape [2, 3]"},
        {"attention(ones([1, 1, 2, 1]), w[none, none, :1, :1], w[none, none, :1, :1], "
         "segments=ones([1, 2]))",
         "'segments' must be integers"},
        {"attention(ones([1, 3, 1, 1]), ones([1, 2, 1, 1]), ones([1, 2, 1, 1]))", "must divide"},
        {"attention(w[none, none], w[none, none], w[none, none], bias=true)",
         "'bias' must be reals"},
    };
    check_refusals(INPUTS "forward { loss = ", " }" TRAINS, cases, COUNT_OF(cases));
}

Test(language, refuses_bad_statements) {
    static const Case cases[] = {
        {"forward { }", "'forward' does not bind 'loss'"},
        {"forward { if training { loss = w } }", "when 'training' is false"},
        {"forward { }\nforward { }", "'forward' is declared twice; the first is at model.ir:5"},
        {"const x = 1", "'x' is declared twice"},
        {"fn f() { }\nfn f() { }", "'f' is declared twice"},
        {"const a = b\nconst b = a\nforward { }", "'a' is defined in terms of itself"},
        {"const a = uniform([1])\nforward { }", "known only at run time"},
        {"const a = [1, x]\nforward { }", "known only at run time"},
        {"input z : batch[1]\nforward { }", "an input's type must be"},
        {"input ampc.z : f32[1]\nforward { }", "reserved"},
        {"forward { a, b = 1, 2, 3 }", "cannot unpack the list [1, 2, 3] into 2 names"},
        {"forward { if rows > 0 { } }", "choose between tensors with where"},
        {"forward { if 1 { } }", "must be true or false"},
        {"forward { for i in 0..rows { } }", "a compile-time integer"},
        {"fn f() { return g() }\nfn g() { return f() }\nforward { f() }", "'f' calls itself"},
        {"fn f() { return h }\nforward {\nh = 1\nf()\n}", "unknown name 'h'"},
        {"forward { param w = 1 }", "'w' is declared twice in one scope"},
        {"forward { for i in 0..2 { param v = 1 } }", "'v' is declared twice in one scope"},
        {"forward { param x = 1 }", "'x' is already an input, declared at model.ir:2"},
        {"forward { param v = none }", "an initial value must be a tensor or a number"},
        {"forward { param v = mean(x) }",
         "the initial value of 'v' cannot depend on the input 'x'"},
        {"forward { state s = step }", "cannot depend on 'step'"},
        {"forward { w <- w }", "'w' is a param, and only a state can be stored into"},
        {"forward { batch <- 1 }", "'batch' is not a state"},
        {"state count = 0\nforward { cuont <- 1 }", "did you mean 'count'?"},
        {"state s = 0\nforward { s <- mean(x) }", "would lose values"},
        {"state s = 0\nforward { s <- 0.5 }", "the real 0.5 does not fit in i32"},
        {"state s = 0.0\nforward { s <- x }", "must broadcast to f32[]"},
        {"forward { for i in 0..2 { metric m = x } }", "the metric 'm' is declared twice"},
        {"forward { output y = [x] }", "an output must be a tensor or a number"},
        {"backward relu(h, grad) { }", "the model has no 'fn relu'"},
        {"fn f(h) { }\nbackward f(h) { }", "2 in all, not 1"},
        {"fn f(h) { }\nbackward f(h, grad=1) { }", "only the arguments of a 'fn' have defaults"},
        {"fn f(h) { return linear(h, 1) }\nbackward f(h, grad) { }\nforward { f(x) }",
         "'f' has a 'backward', so it declares no param"},
        {"fn f(a, b) { return a }\nbackward f(a, b, grad) { return grad }\nforward { f(w, x) }",
         "one result for each tensor argument: 2, not 1"},
        {"fn f(a) { return a }\nbackward f(a, grad) { return x }\nforward { f(w) }",
         "the gradient of 'a' must broadcast to f32[3,2]"},
        {"fn f(a) { return a, a }\nbackward f(a, grad) { }\nforward { f(w) }", "a list of tensors"},
        {"state s = 0\nfn f(a) { return a }\nbackward f(a, grad) { s <- 1 }\nforward { f(w) }",
         "only 'forward' can store into 's'"},
        {"import \"other.ir\"", "the stored sources hold no file other.ir"},
    };
    check_refusals(INPUTS, TRAINS, cases, COUNT_OF(cases));
}

Test(language, refuses_incomplete_programs) {
    static const Case cases[] = {
        {"input x : f32[batch]\nforward { }", "'const batch = 32'"},
        {"forward { }", "neither a loss nor an output"},
        {"forward { loss = 1 }", "a loss but no 'optimizer'"},
        {"forward { metric m = 1 }", "an inference program has only outputs"},
        {"forward { loss = 1 }" TRAINS, "the model has no parameter to train"},
        {"optimizer (p, g) { }", "three arguments"},
        {INPUTS "forward { loss = w }\noptimizer (p, g, lr) { return p }", "'lr' is missing"},
        {INPUTS
         "forward { loss = w }\ntrain { master_weights = false }\ntrain { precision = f32 }" TRAINS,
         "needs the precision f16 or bf16"},
        {"train { acumulate = 1 }", "unknown setting 'acumulate'; did you mean 'accumulate'?"},
        {"train { lr = 1 }\ntrain { lr = 2 }", "'lr' is declared twice"},
    };
    check_refusals("", "", cases, COUNT_OF(cases));
}

Test(language, refuses_bad_optimizers) {
    static const Case cases[] = {
        {"", "must return the parameter's new value, of type f32[3,2], not none"},
        {"return p[0]", "not a tensor f32[2]"},
        {"return p + w[:, 0]", "\n  while updating w"},
        {"return p - mean(x)", "'x' belongs to one micro-batch"},
        {"return p / rows", "'rows' belongs to one micro-batch"},
        {"return linear(p, 2)", "a param cannot be declared under 'optimizer'"},
        {"state m = g", "cannot depend on the gradient"},
        {"state m = lr", "cannot depend on 'lr'"},
        {"s <- 1", "only 'forward' can store into 's'"},
        {"return adam(adam(p, g, lr), g, lr)", "'ampc.optimizer.w.exp_avg' is declared twice"},
        {"return adam(p, g, lr, beta1=1)", "'beta1' must be at least 0 and below 1"},
        {"return sgd(p, g, lr, nesterov=true)", "'nesterov' needs a momentum"},
    };
    check_refusals(INPUTS
                   "state s = 0\nforward { loss = w }\ntrain { lr = 1 }\noptimizer (p, g, lr) {\n",
                   "\n}", cases, COUNT_OF(cases));
}

Test(language, refuses_bad_settings_and_defines) {
    static const Case cases[] = {
        {"batch", "-D:1:6: error: expected '='"},
        {"batch=1 2", "expected the end of NAME=EXPR"},
        {"batch=0", "a size must be at least 1"},
        {"bacth=1", "neither a const of the model nor a setting; did you mean 'batch'?"},
        {"w=1", "neither a const of the model nor a setting"},
        {"train.batch=1", "unknown setting 'batch'"},
        {"precision=fp16", "-D:1:11: error: unknown name 'fp16'; did you mean 'f16'?"},
        {"precision=i32", "'precision' must be f16, bf16 or f32"},
        {"allow_tf32=1", "'allow_tf32' must be"},
        {"accumulate=0", "'accumulate' must be at least 1"},
        {"accumulate=2**31", "'accumulate' must be at most 2147483647"},
        {"max_skips=0", "'max_skips' must be at least 1"},
        {"lr=-1", "'lr' must be finite and not negative"},
        {"lr=inf-inf", "'lr' must be finite and not negative"},
        {"lr=w", "'lr' must be a number, or a tensor of rank 0"},
        {"lr=mean(x)", "belongs to one micro-batch"},
        {"lr=sum(linear(w, 1))", "a param cannot be declared under 'train'"},
        {"loss_scale=0", "'loss_scale' must be above 0"},
        {"loss_scale=1e39", "within the range of f32"},
        {"loss_scale=step", "a compile-time number or dynamic(...)"},
        {"loss_scale=dynamic(init=2**40)", "'init' must lie from 'min' to 'max'"},
        {"loss_scale=dynamic(growth=0.5)", "'growth' must be at least 1"},
        {"loss_scale=dynamic(backoff=2)", "'backoff' must be at most 1"},
        {"loss_scale=dynamic(interval=0)", "'interval' must be at least 1"},
        {"loss_scale=dynamic(hysteresis=0)", "'hysteresis' must be at least 1"},
        {"clip=1.0", "'clip' must be none, by_norm(...)"},
        {"clip=by_norm(1, order=1)", "'order' must be 2 or inf"},
        {"clip=by_value(-1)", "'limit' must be above 0"},
        {"clip=by_ratio(1, eps=-1)", "'eps' must be above 0"},
        {"trainable=\"*\"", "'trainable' must be a list"},
        {"trainable=[\"*\", \"v*\"]", "the glob \"v*\" fits no parameter"},
        {"trainable=[]", "no trainable parameter"},
        {"ema=2", "'ema' must be a decay from 0 to 1"},
        {"ema=w", "'ema' must be a number, or a tensor of rank 0"},
        {"master_weights=0", "'master_weights' must be true or false"},
        {"recompute=[1]", "a glob must be a string"},
        {"optimizer_shards=1025", "1024"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        expect_refusal(INPUTS "forward { loss = w }" TRAINS, cases[i].text, cases[i].message);
    }
}

Test(language, refuses_what_grows_past_a_limit) {
    static const Case cases[] = {
        {"for i in 0..2 ** 62 { }", "limit of 30000000 steps"},
        {"a = [w] * 2 ** 62", "limit of 100000 items"},
        {"for i in 0..99 { w = [w, w] }", "limit of 100000 items"},
        {"for i in 0..999 { w = [w] }", "limit of 200 levels"},
        {"s = \"a\"\nfor i in 0..99 { s = \"{s}{s}\" }", "limit of 4096 bytes"},
        {"s = \"a\"\nfor i in 0..9 { s = s + s }\nh = linear@{s}(x, 1)", "limit of 512 bytes"},
        {"a = zeros([1] * 9)", "at most 8 axes, not 9"},
        {"a = zeros([1] * 8)[none]", "at most 8 axes"},
        {"a = unfold(zeros([1] * 8), 0, 1)", "at most 8 axes"},
        {"a = take(zeros([1] * 8), label[none])", "at most 8 axes"},
        {"a = zeros([2 ** 62, 2 ** 62])", "limit of 2^40 elements"},
        {"a = zeros([2 ** 30, 1]) + zeros([2 ** 30])", "limit of 2^40 elements"},
        {"a = matmul(zeros([2 ** 30, 1]), zeros([1, 2 ** 30]))", "limit of 2^40 elements"},
        {"a = concat([zeros([2 ** 40])] * 2, 0)", "limit of 2^40 elements"},
        {"a = pad(w, 0, 2 ** 40, 0)", "limit of 2^40 elements"},
        {"a = take(zeros([2 ** 31]), label)", "too long for an i32 index"},
    };
    check_refusals(INPUTS "forward {\n", "\n}" TRAINS, cases, COUNT_OF(cases));
}

Test(language, what_only_resembles_a_mistake_draws_no_warning) {
    static const char *const bodies[] = {
        "loss = mean(matmul(x, w)), 1",
        "loss = sum(w)",
        "loss = linear@a(matmul(x, w), 2) + linear@a(x[:, :2], 2)",
        "for i in 0..2 { loss = linear@a(x, 2) + matmul(x, w) }",
        "loss = cross_entropy(10 * softmax(matmul(x, w)), label)",
    };
    Arena arena = {0};
    for (int i = 0; i < COUNT_OF(bodies); i++) {
        const char *text = arena_format(&arena, INPUTS "forward { %s }" TRAINS, bodies[i]);
        cr_expect_eq(must_expand(&arena, text, NULL)->warnings.count, 0, "%s", text);
    }
    arena_release(&arena);
}

Test(language, refuses_too_many_operations) {
    expect_refusal("forward {\nn = arange(2)\nfor i in 0..2 ** 62 { n = n ** n }\n}", NULL,
                   "limit of 1000000 operations");
}

// `start`, then `piece` for 1, 2, ... with each "$" its number and each "&" the next, then `end`.
static const char *repeated(Arena *arena, const char *start, const char *piece, int count,
                            const char *end) {
    Text text = {.arena = arena};
    text_print(&text, "%s", start);
    for (int i = 1; i <= count; i++) {
        for (const char *at = piece; *at; at++) {
            if (*at == '$' || *at == '&') {
                text_print(&text, "%d", i + (*at == '&'));
            } else {
                text_append(&text, at, 1);
            }
        }
    }
    text_print(&text, "%s", end);
    return text_string(&text);
}

Test(language, refuses_deep_or_long_text) {
    static const struct {
        const char *start, *piece;
        int count;
        const char *message;
    } cases[] = {
        {"const a = ", "(", 100000, "limit of 200 levels"},
        {"const a = ", "[", 100000, "limit of 200 levels"},
        {"const a = ", "-", 100000, "limit of 200 levels"},
        {"const a = ", "not ", 100000, "limit of 200 levels"},
        {"const a = ", "1**", 100000, "limit of 200 levels"},
        {"const a = ", "f(", 100000, "limit of 200 levels"},
        {"const a = ", "\"{", 100000, "limit of 200 levels"},
        {"const a = b", "[0]", 100000, "limit of 200 levels"},
        {"forward { ", "if true { ", 100000, "limit of 200 levels"},
        {"const ", "a", 513, "limit of 512 bytes"},
        {"forward { f1() }\n", "fn f$() { f&() }\n", 200, "limit of 100\n"},
        {"forward { }\n", "const a$ = a&\n", 5000, "limit of 1000 levels"},
        {"", "# 456789012345\n", 600000, "limit of 8 MiB"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Arena arena = {0};
        expect_refusal(repeated(&arena, cases[i].start, cases[i].piece, cases[i].count, ""), NULL,
                       cases[i].message);
        arena_release(&arena);
    }
}

Test(language, long_flat_text_needs_no_stack) {
    Arena arena = {0};
    must_expand(&arena, repeated(&arena, "forward { output y = 0", " + 1", 100000, " }"), NULL);
    must_expand(&arena,
                repeated(&arena, "forward { if false { }", " else if false { }", 50000,
                         " else { output y = 1 } }"),
                NULL);
    must_expand(
        &arena,
        "forward {\nt = ones([1])\nfor i in 0..50000 { t = sin(t) }\nparam w = t\noutput y = w\n}",
        NULL);
    arena_release(&arena);
}
