// Records an error and leaves the front end.
#include "ir/language/failure.h"

void stop_at(Failure *failure, const Origin *origin, const char *format, ...) {
    va_list arguments;
    va_start(arguments, format);
    error_at_list(failure->error, origin, format, arguments);
    va_end(arguments);
    longjmp(failure->jump, 1);
}
