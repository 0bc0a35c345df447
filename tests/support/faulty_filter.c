/* An HDF5 filter plugin that stores chunks as they are, and misbehaves as its first parameter says.
   It declares the little of libhdf5's interface that it needs, so that it builds without headers. */

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

enum { SOUND, CRASH, LOOP, HANG, GREED, EXIT, SLOW, NOISY };
enum { DECODING = 0x100 };

static size_t filter(unsigned flags, size_t count, const unsigned *parameters, size_t length,
                     size_t *capacity, void **buffer) {
    switch (count > 0 && (flags & DECODING) ? parameters[0] : SOUND) {
    case CRASH:
        *(volatile int *)0 = 1;
    case LOOP:
        for (volatile int busy = 1; busy;) {}
    case HANG:
        for (;;) pause();
    case GREED:
        for (volatile char *block; (block = malloc(1 << 20));) memset((char *)block, 1, 1 << 20);
        return 0;
    case EXIT:
        exit(3);
    case SLOW:
        /* The chunk then tells which process decoded it. */
        usleep(100000);
        *(int *)*buffer = getpid();
        break;
    case NOISY:
        puts("noise"), fflush(stdout), fputs("noise", stderr), getchar();
    }
    return length;
}

static const struct {
    int version, id;
    unsigned encodes, decodes;
    const char *name;
    void *can_apply, *set_local, *filter;
} class = {1, 305, 1, 1, "faulty", NULL, NULL, filter};

int H5PLget_plugin_type(void) { return 0; }

const void *H5PLget_plugin_info(void) { return &class; }
