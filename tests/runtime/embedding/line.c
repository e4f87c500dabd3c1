/* Learns the slope of a line through the public header alone. It is both C99 and C++. */
#include "ampc.h"

#include <stdio.h>

#ifdef EMBEDDED
#include "line_step.h"
#define OPEN(...) ampc_open_memory(line_step, line_step_size, __VA_ARGS__)
#else
#define OPEN(...) ampc_open("line.bin", __VA_ARGS__)
#endif

static int learn(ampc_trainer *trainer) {
    const float x[] = {1, 2, 3, 4};
    const float y[] = {3, 6, 9, 12};
    for (int i = 0; i < 41; i++) {
        if (ampc_set_input(trainer, "x", x, sizeof x) != AMPC_OK ||
            ampc_set_input(trainer, "y", y, sizeof y) != AMPC_OK ||
            ampc_train(trainer, 4) != AMPC_OK) {
            return 0;
        }
    }
    if (ampc_flush(trainer) != AMPC_OK || ampc_wait(trainer) != AMPC_OK) {
        return 0;
    }
    ampc_report report = AMPC_REPORT_INIT;
    while (ampc_next_report(trainer, &report) == AMPC_OK) {
        printf("%g\n", report.loss);
    }
    float slope = 0;
    return report.step == 21 &&
           ampc_read_tensor(trainer, "slope", &slope, sizeof slope) == AMPC_OK && slope > 2.9999F &&
           slope < 3.0001F;
}

/* Each initialiser must name every member, or -Wextra objects. */
static int has_initialisers(void) {
    ampc_info info = AMPC_INFO_INIT;
    ampc_tensor tensor = AMPC_TENSOR_INIT;
    ampc_evaluation evaluation = AMPC_EVALUATION_INIT;
    ampc_weights weights = AMPC_WEIGHTS_INIT;
    return info.size == sizeof info && tensor.size == sizeof tensor &&
           evaluation.size == sizeof evaluation && weights.size == sizeof weights;
}

int main(void) {
    ampc_options options = AMPC_OPTIONS_INIT;
    options.device = "cpu";
    ampc_trainer *trainer = NULL;
    int learnt = has_initialisers() && OPEN(&options, &trainer) == AMPC_OK && learn(trainer);
    ampc_close(trainer);
    if (!learnt) {
        fprintf(stderr, "it did not learn the slope: %s\n", ampc_last_error());
    }
    return !learnt;
}
