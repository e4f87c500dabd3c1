// --depfile: tells a build tool which files a compilation read.
#pragma once

#include "cli/program.h"

// For a program that has just been compiled.
bool depfile_write(const Program *program, Error *error);
