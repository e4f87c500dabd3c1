// Which models take statistics over rows, and how few rows they can train on.
#include "base/integer.h"
#include "tests/support/model.h"

#include <stdio.h>

static const char functions[] =
    "fn row_mean(x) {\n  return sum(x * (arange(batch) < rows)[:, none], 0, keep=true) / rows\n}\n"
    "fn own_norm(x) {\n  state kept = zeros([1, 2])\n  centre = row_mean(x)\n"
    "  kept <- 0.9 * kept + 0.1 * centre\n  return x - centre\n}\n"
    "fn straight_through(x) {\n  state kept = zeros(shape(x))\n  fixed = detach(x)\n"
    "  kept <- 0.9 * kept + 0.1 * fixed\n  return x - fixed + round(fixed)\n}\n"
    "fn plain_norm(x) {\n  state kept = zeros([1, 2])\n  centre = mean(x, 0, keep=true)\n"
    "  kept <- 0.9 * kept + 0.1 * centre\n  return x - centre\n}\n"
    "fn folded_norm(x) {\n  centre = row_mean(x)\n"
    "  scale = 1 / sqrt(row_mean(x * x) - centre ** 2 + 1e-5)\n"
    "  return x * scale + -centre * scale\n}\n";

Test(batch_statistics, one_value_for_each_channel_is_refused) {
    static const struct {
        const char *loss;
        int batch, has_statistics, least_rows;
    } cases[] = {
        {"batch_norm(h)", 4, true, 2},
        {"batch_norm(h)", 1, true, 2},
        {"batch_norm(h, sync=true)", 4, true, 2},
        {"batch_norm(h[:, none])", 4, true, 1},
        {"batch_norm(h[:, none])", 1, true, 1},
        {"batch_norm(h, frozen=true)", 4, false, 1},
        {"own_norm(h)", 4, true, 2},
        {"own_norm(h)", 1, true, 2},
        {"plain_norm(h)", 1, true, 2},
        {"folded_norm(h)", 4, true, 2},
        {"h - mean(h, 0, keep=true)", 4, true, 4},
        {"x * straight_through(w)", 4, false, 1},
        {"straight_through(h)", 1, false, 1},
        {"layer_norm(h[:, :1])", 1, false, 1},
        {"h\n  metric centred = h - row_mean(h)", 4, false, 1},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char text[2048];
        snprintf(text, sizeof text,
                 "const batch = %d\ninput x : f32[batch, 2]\nparam w = ones([2])\nforward {\n"
                 "  h = x * w\n  loss = %s\n}\noptimizer (p, g, lr) {\n  return p - g\n}\n"
                 "train {\n  lr = 1\n}\n%s",
                 cases[i].batch, cases[i].loss, functions);
        ampc_trainer *trainer = model_open(text, (Setup){.device = "cpu"});
        ampc_info info = AMPC_INFO_INIT;
        CHECK_OK(ampc_get_info(trainer, &info));
        Place place = {__FILE__, __LINE__, cases[i].loss};
        check_integer(place, info.has_batch_statistics, cases[i].has_statistics);
        check_integer(place, info.least_rows, cases[i].least_rows);
        FEED(trainer, "x", 1, 2);
        if (info.least_rows == 2) {
            CHECK_FAILS(ampc_train(trainer, 1), AMPC_INVALID_ARGUMENT,
                        info.batch == 1 ? "a larger `batch`" : "Train on 2 rows or more");
            CHECK_OK(ampc_eval(trainer, 1, AMPC_EVAL_LOSS));
        } else if (info.least_rows == 1) {
            CHECK_OK(ampc_train(trainer, 1));
        }
        ampc_close(trainer);
    }
}
