/* The Python process that does the coding. src/nextpix/hdf5/worker.py is the other end. */

#include <stdbool.h>
#include <stdint.h>

/* The worker sends DONE, FAILED and WANT_ATTRIBUTE. The last gets ATTRIBUTE or VIRTUAL_SOURCES. */
enum kind {
    CREATE, ENCODE, DECODE, ATTRIBUTE, DONE, FAILED, WANT_ATTRIBUTE, LATER_FILTERS, VIRTUAL_SOURCES
};

/* Added to ENCODE, DECODE and DONE when the content lies in the memory that both processes share.
   The socket then carries only its size. */
enum { SHARED = 0x100 };

struct message {
    uint32_t kind;
    uint32_t word_count; /* of the filter's parameters, or of the later filters' ids */
    uint64_t size;
    const unsigned *words;
    char *content;
};

/* A conversation may take several exchanges, and no other thread's may come between them. */
void worker_lock(void);
void worker_unlock(void);

/* Starts the worker if need be. The reply's content is from malloc and followed by a zero byte.
   Returns NULL, or why there is no reply; the next exchange then starts a new worker. */
const char *worker_exchange(const struct message *request, struct message *reply);
