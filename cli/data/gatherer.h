// Collects the rows of micro-batches from their files. Where that takes a while, as with large rows
// or a cold disk, a thread collects the next micro-batch while the caller runs this one.
#pragma once

#include "base/arena.h"
#include "runtime/files/stored_tensor.h"

typedef struct Gatherer Gatherer;

// End with gatherer_close, which allows NULL, and must come before the tensors go.
Gatherer *gatherer_create(Arena *arena, int64_t batch);
void gatherer_close(Gatherer *gatherer);
// Adds a tensor before the first gathering, and returns its number.
int gatherer_add(Gatherer *gatherer, const StoredTensor *tensor, int64_t row_elements, DType dtype);

// Has these rows of each tensor ready when it returns, whether they were expected or not.
bool gatherer_take(Gatherer *gatherer, const int64_t *order, int64_t rows, Error *error);
// The rows last taken of one tensor, which stay until the next are.
const char *gatherer_rows(const Gatherer *gatherer, int tensor);

// Whether gathering takes longer than handing it to a thread does.
bool gatherer_is_slow(const Gatherer *gatherer);
// Starts on the rows that will probably be taken next. It may follow each take once.
void gatherer_expect(Gatherer *gatherer, const int64_t *order, int64_t rows);
