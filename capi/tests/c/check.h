/* The assertion of the C tests. */
#ifndef CHECK_H
#define CHECK_H

#include <stdio.h>
#include <stdlib.h>

#define CHECK_IN(place, condition) \
    ((condition) ? (void)0 : (fprintf(stderr, "%s:%d: %s: false: %s\n", __FILE__, __LINE__, place, #condition), exit(1)))

#define CHECK(condition) CHECK_IN(__func__, condition)

#endif
