/* The nextpix filter for any program that uses HDF5 1.10 or newer. It hands chunks to the Python codec.

   It links to libc alone. One process may hold several HDF5 libraries (h5py's and netCDF4's), so each
   callback looks up HDF5's functions in the library that called it. */

#define _GNU_SOURCE
#include <dlfcn.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/types.h>

#include "worker.h"

#define EXPORT __attribute__((visibility("default")))

typedef int64_t hid_t;

enum {
    FILTER_ID = 52824,
    FLAG_OPTIONAL = 1,
    FLAG_REVERSE = 0x100,
    ALL_FILES = 0x1F,
    DATASETS = 2,
    VIRTUAL = 3,
    MOST_WORDS = 256,
    MOST_DIMENSIONS = 32,
    MOST_FILTERS = 32,
};

struct hdf5 {
    int (*H5Pget_chunk)(hid_t, int, uint64_t *);
    int (*H5Pfill_value_defined)(hid_t, int *);
    int (*H5Pget_fill_value)(hid_t, hid_t, void *);
    int (*H5Pget_nfilters)(hid_t);
    int (*H5Pget_filter2)(hid_t, unsigned, unsigned *, size_t *, unsigned *, size_t, char *, unsigned *);
    int (*H5Pget_filter_by_id2)(hid_t, int, unsigned *, size_t *, unsigned *, size_t, char *, unsigned *);
    int (*H5Pmodify_filter)(hid_t, int, unsigned, size_t, const unsigned *);
    int (*H5Tencode)(hid_t, void *, size_t *);
    size_t (*H5Tget_size)(hid_t);
    ssize_t (*H5Fget_obj_count)(hid_t, unsigned);
    ssize_t (*H5Fget_obj_ids)(hid_t, unsigned, size_t, hid_t *);
    ssize_t (*H5Fget_name)(hid_t, char *, size_t);
    hid_t (*H5Dget_create_plist)(hid_t);
    int (*H5Pget_layout)(hid_t);
    int (*H5Pget_virtual_count)(hid_t, size_t *);
    ssize_t (*H5Pget_virtual_filename)(hid_t, size_t, char *, size_t);
    ssize_t (*H5Pget_virtual_dsetname)(hid_t, size_t, char *, size_t);
    int (*H5Pclose)(hid_t);
    int (*H5Aexists)(hid_t, const char *);
    hid_t (*H5Aopen)(hid_t, const char *, hid_t);
    uint64_t (*H5Aget_storage_size)(hid_t);
    int (*H5Aread)(hid_t, hid_t, void *);
    int (*H5Aclose)(hid_t);
    int (*H5Epush2)(hid_t, const char *, const char *, unsigned, hid_t, hid_t, hid_t, const char *, ...);
    hid_t (*H5Eget_current_stack)(void);
    int (*H5Eset_current_stack)(hid_t);
    int (*H5Eis_paused)(hid_t, bool *); /* these three from 1.14.5 on */
    int (*H5Epause_stack)(hid_t);
    int (*H5Eresume_stack)(hid_t);
    hid_t *H5E_ERR_CLS_g, *H5E_PLINE_g, *H5E_CANTFILTER_g, *H5T_NATIVE_SHORT_g;
};

/* False in a program that has HDF5 linked in and hides its functions. Reading needs none of them. */
static bool find_hdf5(void *caller, struct hdf5 *h5) {
    Dl_info where;
    void *library = dladdr(caller, &where) ? dlopen(where.dli_fname, RTLD_LAZY | RTLD_NOLOAD) : NULL;
#define FIND(name) (*(void **)&h5->name = dlsym(library ? library : RTLD_DEFAULT, #name))
    (void)(FIND(H5Eis_paused) && FIND(H5Epause_stack) && FIND(H5Eresume_stack));
    bool found = FIND(H5Pget_chunk) && FIND(H5Pfill_value_defined) && FIND(H5Pget_fill_value) &&
                 FIND(H5Pget_filter2) && FIND(H5Pget_filter_by_id2) && FIND(H5Pmodify_filter) &&
                 FIND(H5Tencode) && FIND(H5Tget_size) && FIND(H5Fget_obj_count) && FIND(H5Fget_obj_ids) &&
                 FIND(H5Aexists) && FIND(H5Aopen) && FIND(H5Aget_storage_size) && FIND(H5Aread) &&
                 FIND(H5Aclose) && FIND(H5Epush2) && FIND(H5Eget_current_stack) &&
                 FIND(H5Eset_current_stack) && FIND(H5E_ERR_CLS_g) && FIND(H5E_PLINE_g) &&
                 FIND(H5E_CANTFILTER_g) && FIND(H5T_NATIVE_SHORT_g) && FIND(H5Pget_nfilters) &&
                 FIND(H5Fget_name) && FIND(H5Dget_create_plist) && FIND(H5Pget_layout) &&
                 FIND(H5Pget_virtual_count) && FIND(H5Pget_virtual_filename) &&
                 FIND(H5Pget_virtual_dsetname) && FIND(H5Pclose);
    if (library) dlclose(library);
    return found;
}

/* Also on stderr, because most programs show only that a filter failed. */
static void report(void *caller, const char *message, const char *consequence) {
    fprintf(stderr, "%s%s\n", message, consequence);
    struct hdf5 h5;
    if (!find_hdf5(caller, &h5)) return;
    /* The error stack may be paused while a filter runs, and pausing it again clears it. */
    int pauses = 0;
    for (bool paused; h5.H5Eis_paused && h5.H5Eis_paused(0, &paused) >= 0 && paused; pauses++)
        h5.H5Eresume_stack(0);
    h5.H5Epush2(0, "nextpix", "filter", 0, *h5.H5E_ERR_CLS_g, *h5.H5E_PLINE_g, *h5.H5E_CANTFILTER_g, "%s",
                message);
    hid_t stack = h5.H5Eget_current_stack();
    while (pauses--) h5.H5Epause_stack(0);
    h5.H5Eset_current_stack(stack);
}

static void list_sources_of(struct hdf5 *h5, hid_t dataset, FILE *listing) {
    char holder[PATH_MAX], file[PATH_MAX] = "", name[PATH_MAX] = "";
    size_t count = 0;
    hid_t list = h5->H5Dget_create_plist(dataset);
    if (list < 0) return;
    if (h5->H5Pget_layout(list) == VIRTUAL && h5->H5Fget_name(dataset, file, PATH_MAX - 1) > 0) {
        if (!realpath(file, holder)) strcpy(holder, file); /* after a chdir; the worker still finds it */
        h5->H5Pget_virtual_count(list, &count);
    }
    for (size_t i = 0; i < count; i++)
        if (h5->H5Pget_virtual_filename(list, i, file, PATH_MAX - 1) > 0 &&
            h5->H5Pget_virtual_dsetname(list, i, name, PATH_MAX - 1) > 0)
            fprintf(listing, "%s%c%s%c%s%c", holder, 0, file, 0, name, 0);
    h5->H5Pclose(list);
}

/* For each source of a virtual dataset: that dataset's file, the source's file and the source's name. */
static struct message list_sources(struct hdf5 *h5, const hid_t *datasets, ssize_t count) {
    char *content = NULL;
    size_t size = 0;
    FILE *listing = open_memstream(&content, &size);
    for (ssize_t i = 0; listing && i < count; i++) list_sources_of(h5, datasets[i], listing);
    if (listing) fclose(listing);
    return (struct message){.kind = VIRTUAL_SOURCES, .size = size, .content = content};
}

/* A filter is not told its dataset, so this takes the attribute from any that is open.
   If none has it, the worker is sent to the sources of those that are virtual. */
static struct message find_attribute(void *caller, const char *name) {
    struct message found = {.kind = ATTRIBUTE};
    struct hdf5 h5;
    ssize_t count = find_hdf5(caller, &h5) ? h5.H5Fget_obj_count(ALL_FILES, DATASETS) : 0;
    hid_t *datasets = count > 0 ? calloc((size_t)count, sizeof(hid_t)) : NULL;
    count = datasets ? h5.H5Fget_obj_ids(ALL_FILES, DATASETS, (size_t)count, datasets) : 0;
    for (ssize_t i = 0; i < count && !found.content; i++) {
        hid_t attribute = h5.H5Aexists(datasets[i], name) > 0 ? h5.H5Aopen(datasets[i], name, 0) : -1;
        if (attribute < 0) continue;
        /* Every element takes at least a byte. A short holds bytes of either sign. */
        uint64_t size = h5.H5Aget_storage_size(attribute);
        short *numbers = calloc(size + 1, sizeof(short));
        found.content = (char *)numbers;
        if (numbers && h5.H5Aread(attribute, *h5.H5T_NATIVE_SHORT_g, numbers) >= 0)
            for (; found.size < size; found.size++) found.content[found.size] = (char)numbers[found.size];
        h5.H5Aclose(attribute);
    }
    if (!found.content) found = list_sources(&h5, datasets, count);
    free(datasets);
    return found;
}

/* The worker's result, whose content the caller frees. On failure it reports why, and the content is NULL. */
static struct message ask(void *caller, struct message request, const char *consequence) {
    struct message reply;
    worker_lock();
    const char *failure = worker_exchange(&request, &reply);
    while (!failure && reply.kind == WANT_ATTRIBUTE) {
        struct message attribute = find_attribute(caller, reply.content);
        free(reply.content);
        failure = worker_exchange(&attribute, &reply);
        free(attribute.content);
    }
    worker_unlock();
    if (!failure && reply.kind == DONE) return reply;
    report(caller, failure ? failure : reply.content, consequence);
    free(reply.content);
    return (struct message){0};
}

struct new_dataset {
    int32_t first_filter, ndim;
    uint64_t chunks[MOST_DIMENSIONS];
    uint64_t fill_size;
    char fill_then_type[];
};

static bool describe_dataset(struct hdf5 *h5, hid_t list, hid_t type, struct message *request) {
    size_t fill_size = h5->H5Tget_size(type), type_size = 0;
    int has_fill;
    if (h5->H5Tencode(type, NULL, &type_size) < 0 || h5->H5Pfill_value_defined(list, &has_fill) < 0)
        return false;
    request->size = sizeof(struct new_dataset) + fill_size + type_size;
    struct new_dataset *dataset = calloc(request->size, 1);
    if (!(request->content = (char *)dataset)) return false;
    dataset->first_filter = h5->H5Pget_filter2(list, 0, NULL, NULL, NULL, 0, NULL, NULL);
    dataset->ndim = h5->H5Pget_chunk(list, MOST_DIMENSIONS, dataset->chunks);
    dataset->fill_size = fill_size;
    return dataset->ndim > 0 && h5->H5Tencode(type, dataset->fill_then_type + fill_size, &type_size) >= 0 &&
           (!has_fill || h5->H5Pget_fill_value(list, type, dataset->fill_then_type) >= 0);
}

static bool accepts_later_filters(void *caller, struct hdf5 *h5, hid_t list) {
    unsigned ids[MOST_FILTERS];
    struct message request = {.kind = LATER_FILTERS, .words = ids};
    for (int i = 1; i < h5->H5Pget_nfilters(list) && i < MOST_FILTERS; i++)
        ids[request.word_count++] = (unsigned)h5->H5Pget_filter2(list, i, NULL, NULL, NULL, 0, NULL, NULL);
    struct message reply = ask(caller, request, "");
    bool accepted = reply.content;
    free(reply.content);
    return accepted;
}

static int set_local(hid_t list, hid_t type, hid_t space) {
    (void)space;
    void *caller = __builtin_return_address(0);
    struct hdf5 h5;
    unsigned words[MOST_WORDS];
    size_t count = MOST_WORDS;
    struct message request = {.kind = CREATE, .words = words}, reply = {0};
    if (find_hdf5(caller, &h5) &&
        h5.H5Pget_filter_by_id2(list, FILTER_ID, NULL, &count, words, 0, NULL, NULL) >= 0 &&
        count <= MOST_WORDS && describe_dataset(&h5, list, type, &request)) {
        request.word_count = (uint32_t)count;
        reply = ask(caller, request, "");
    } else {
        report(caller, "nextpix: this program's HDF5 library cannot describe the new dataset", "");
    }
    free(request.content);
    int status = -1;
    /* Optional: a mandatory filter that fails while a file closes loses the whole file. */
    if (reply.content && accepts_later_filters(caller, &h5, list))
        status = h5.H5Pmodify_filter(list, FILTER_ID, FLAG_OPTIONAL, reply.size / sizeof(unsigned),
                                     (const unsigned *)reply.content);
    free(reply.content);
    return status;
}

static size_t filter(unsigned flags, size_t count, const unsigned *words, size_t size, size_t *capacity,
                     void **buffer) {
    bool decoding = flags & FLAG_REVERSE;
    struct message request = {decoding ? DECODE : ENCODE, (uint32_t)count, size, words, *buffer};
    const char *consequence = decoding ? "" : " (the chunk is stored intact but uncompressed)";
    struct message reply = ask(__builtin_return_address(0), request, consequence);
    if (!reply.content) return 0;
    free(*buffer);
    *buffer = reply.content;
    return *capacity = reply.size;
}

static const struct {
    int version, id;
    unsigned can_encode, can_decode;
    const char *name;
    void *can_apply;
    int (*set_local)(hid_t, hid_t, hid_t);
    size_t (*filter)(unsigned, size_t, const unsigned *, size_t, size_t *, void **);
} filter_class = {
    1, FILTER_ID, 1, 1, "nextpix (to read this, install the Python package nextpix)", NULL, set_local, filter,
};

EXPORT int H5PLget_plugin_type(void) { return 0; /* a filter */ }
EXPORT const void *H5PLget_plugin_info(void) { return &filter_class; }
