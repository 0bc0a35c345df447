/* An HDF5 filter plugin that offers the filter of another one, ORIGINAL, under the number ID. h5fs
   never loads a plugin for a filter that it has built in, so this is how tests reach Nanopore's. */

#include <dlfcn.h>

static struct class {
    int version, id;
    unsigned encodes, decodes;
    const char *name;
    void *can_apply, *set_local, *filter;
} class;

int H5PLget_plugin_type(void) { return 0; }

const void *H5PLget_plugin_info(void) {
    const struct class *(*original)(void) = dlsym(dlopen(ORIGINAL, RTLD_NOW), "H5PLget_plugin_info");
    class = *original();
    class.id = ID;
    return &class;
}
