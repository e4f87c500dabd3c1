#include "base/spelling.h"

#include "base/integer.h"

#include <ctype.h>
#include <string.h>

enum {
    LONGEST = 96
};

// Counts insertions, deletions, changes and swaps of neighbours, ignoring case.
static int edit_distance(const char *a, int a_length, const char *b, int b_length) {
    unsigned char edits[LONGEST + 1][LONGEST + 1] = {0};
    for (int i = 0; i <= a_length; i++) {
        for (int j = 0; j <= b_length; j++) {
            int64_t best = i + j;
            if (i && j) {
                bool differs = tolower((unsigned char)a[i - 1]) != tolower((unsigned char)b[j - 1]);
                best = min_of(edits[i - 1][j - 1] + differs,
                              min_of(edits[i - 1][j], edits[i][j - 1]) + 1);
            }
            if (i > 1 && j > 1 && a[i - 1] == b[j - 2] && a[i - 2] == b[j - 1]) {
                best = min_of(best, edits[i - 2][j - 2] + 1);
            }
            edits[i][j] = (unsigned char)best;
        }
    }
    return edits[a_length][b_length];
}

void spelling_consider(Spelling *spelling, const char *candidate) {
    size_t wanted_length = strlen(spelling->wanted);
    size_t length = strlen(candidate);
    if (wanted_length > LONGEST || length > LONGEST) {
        return;
    }
    int distance = edit_distance(spelling->wanted, (int)wanted_length, candidate, (int)length);
    bool near = distance <= ((int)wanted_length + 1) / 3;
    if (near && (!spelling->nearest || distance < spelling->distance)) {
        spelling->nearest = candidate;
        spelling->distance = distance;
    }
}

bool is_one_of(const char *word, const char *choices) {
    for (const char *at = choices;; at++) {
        size_t length = strcspn(at, "|");
        if (strlen(word) == length && memcmp(at, word, length) == 0) {
            return true;
        }
        at += length;
        if (!*at) {
            return false;
        }
    }
}
