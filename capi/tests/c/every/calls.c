/* Calls each routine: by its own name, or with -DGENERIC by its type-generic name. Compiles as C and as C++. */
#include "every.h"

#ifdef GENERIC
#define EITHER(typed, generic) generic
#else
#define EITHER(typed, generic) typed
#endif

#include "calls.inc"
