// Learns a picture from random samples of it, and writes field-STEP.ppm as it sharpens.
//
//     neural_field [STEPS]
#include "ampc.h"
#include "field_step.h" // field.ir, which ampc_embed in CMakeLists.txt has compiled.

#include <math.h>
#include <stdio.h>
#include <stdlib.h>

enum {
    BATCH = 1024, // As in field.ir.
    SIDE = 256    // Of the pictures written.
};

static void check(ampc_status status) {
    if (status != AMPC_OK) {
        fprintf(stderr, "neural_field: %s\n", ampc_last_error());
        exit(EXIT_FAILURE);
    }
}

// The picture to learn, a Julia set. A renderer would trace a ray here.
static void paint(const float point[2], float colour[3]) {
    float x = 3 * point[0] - 1.5F;
    float y = 3 * point[1] - 1.5F;
    int turns = 0;
    for (; turns < 40 && x * x + y * y < 64; turns++) {
        float next = x * x - y * y - 0.123F;
        y = 2 * x * y + 0.745F;
        x = next;
    }
    float depth = turns == 40 ? 0 : (float)turns + 3 - log2f(log2f(x * x + y * y));
    for (int channel = 0; channel < 3; channel++) {
        float shade = 0.5F - 0.5F * cosf(0.3F * depth + 0.7F * (float)channel - 1.2F);
        colour[channel] = turns == 40 ? 0.05F : shade;
    }
}

static void train(ampc_trainer *trainer) {
    float points[BATCH][2];
    float targets[BATCH][3];
    for (int row = 0; row < BATCH; row++) {
        points[row][0] = (float)rand() / (float)RAND_MAX;
        points[row][1] = (float)rand() / (float)RAND_MAX;
        paint(points[row], targets[row]);
    }
    check(ampc_set_input(trainer, "point", points, sizeof points));
    check(ampc_set_input(trainer, "target", targets, sizeof targets));
    check(ampc_train(trainer, BATCH));
}

// Asks the field for every pixel. Returns the mean squared error against the picture.
static double render(ampc_trainer *trainer, unsigned char (*pixels)[3]) {
    double squares = 0;
    for (int first = 0; first < SIDE * SIDE; first += BATCH) {
        float points[BATCH][2];
        float colours[BATCH][3];
        for (int row = 0; row < BATCH; row++) {
            div_t place = div(first + row, SIDE);
            points[row][0] = ((float)place.rem + 0.5F) / SIDE;
            points[row][1] = ((float)place.quot + 0.5F) / SIDE;
        }
        check(ampc_set_input(trainer, "point", points, sizeof points));
        check(ampc_eval(trainer, BATCH, AMPC_EVAL_OUTPUTS));
        check(ampc_read_output(trainer, "colour", colours, sizeof colours));
        for (int row = 0; row < BATCH; row++) {
            float truth[3];
            paint(points[row], truth);
            for (int channel = 0; channel < 3; channel++) {
                pixels[first + row][channel] = (unsigned char)lroundf(255 * colours[row][channel]);
                squares += pow(colours[row][channel] - truth[channel], 2);
            }
        }
    }
    return squares / (3 * SIDE * SIDE);
}

static void write_picture(ampc_trainer *trainer, long step) {
    unsigned char pixels[SIDE * SIDE][3];
    double error = render(trainer, pixels);
    char path[64];
    snprintf(path, sizeof path, "field-%05ld.ppm", step);
    FILE *file = fopen(path, "wb");
    if (!file || fprintf(file, "P6\n%d %d\n255\n", SIDE, SIDE) < 0 ||
        fwrite(pixels, sizeof pixels, 1, file) != 1 || fclose(file) != 0) {
        perror(path);
        exit(EXIT_FAILURE);
    }
    printf("%s  %.1f dB\n", path, -10 * log10(error));
}

int main(int count, char **arguments) {
    char *rest = "";
    long steps = count > 1 ? strtol(arguments[1], &rest, 10) : 2048;
    if (count > 2 || *rest || steps < 1) {
        fprintf(stderr, "usage: neural_field [STEPS]\n");
        return 2;
    }
    ampc_options options = AMPC_OPTIONS_INIT;
    options.total_steps = steps;
    ampc_trainer *trainer;
    check(ampc_open_memory(field_step, field_step_size, &options, &trainer));
    for (long step = 1, next_picture = 8; step <= steps; step++) {
        train(trainer);
        if (step == next_picture || step == steps) {
            write_picture(trainer, step);
            next_picture *= 4;
        }
    }
    check(ampc_wait(trainer));
    ampc_close(trainer);
    return 0;
}
