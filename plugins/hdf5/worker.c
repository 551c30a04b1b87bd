#define _GNU_SOURCE
#include "worker.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <linux/memfd.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <stddef.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define COMMAND "nextpix-hdf5-worker"
#define HEADER_SIZE offsetof(struct message, words)
#define SHARED_SIZE (64 << 20) /* only the pages that chunks have touched take memory */
#define SHARED_FILE 3          /* in the worker */

static pthread_mutex_t talking = PTHREAD_MUTEX_INITIALIZER;
/* Held while the three variables below change, so that a fork never inherits half a worker. */
static pthread_mutex_t changing = PTHREAD_MUTEX_INITIALIZER;
static int channel = -1;
static pid_t worker;
static char *shared;
static char command[PATH_MAX + 64] = COMMAND;

void worker_lock(void) { pthread_mutex_lock(&talking); }
void worker_unlock(void) { pthread_mutex_unlock(&talking); }

/* This library is PREFIX/lib/nextpix/libh5nextpix.so, and the installer has written the right Python into
   PREFIX/bin/nextpix-hdf5-worker. A copy of the library elsewhere looks for that command on PATH. */
static void locate_command(void) {
    Dl_info self;
    char path[PATH_MAX];
    if (!dladdr(command, &self) || !realpath(self.dli_fname, path)) return;
    *strrchr(path, '/') = '\0';
    snprintf(command, sizeof command, "%s/../../bin/" COMMAND, path);
    if (access(command, X_OK) != 0) strcpy(command, COMMAND);
}

static bool starts_with(const char *text, const char *start) { return !strncmp(text, start, strlen(start)); }

/* The program's PYTHONPATH, PYTHONHOME and the like are meant for another Python than the worker's.
   That is given NEXTPIX_PYTHONPATH as PYTHONPATH, and so on. The caller frees the list. */
static char **worker_environment(void) {
    size_t count = 0, kept = 0;
    while (environ && environ[count]) count++;
    char **variables = calloc(count + 1, sizeof(char *));
    for (size_t i = 0; variables && i < count; i++) {
        if (starts_with(environ[i], "NEXTPIX_PYTHON")) variables[kept++] = environ[i] + strlen("NEXTPIX_");
        else if (!starts_with(environ[i], "PYTHON") && !starts_with(environ[i], "__PYVENV_LAUNCHER__"))
            variables[kept++] = environ[i];
    }
    return variables;
}

/* A socket copies a chunk twice and in small pieces, which takes half as long as level fast codes it.
   Returns the memory's file, or -1 if the socket has to do. */
static int share_memory(void) {
    struct rlimit limit; /* growing a file past `ulimit -f` would kill the program */
    if (getrlimit(RLIMIT_FSIZE, &limit) != 0 || limit.rlim_cur < SHARED_SIZE) return -1;
    int first = (int)syscall(SYS_memfd_create, "nextpix", MFD_CLOEXEC);
    if (first < 0) return -1;
    int file = fcntl(first, F_DUPFD_CLOEXEC, SHARED_FILE + 1); /* clear of those that the worker is given */
    close(first);
    if (file < 0) return -1;
    void *memory = MAP_FAILED;
    if (ftruncate(file, SHARED_SIZE) == 0)
        memory = mmap(NULL, SHARED_SIZE, PROT_READ | PROT_WRITE, MAP_SHARED, file, 0);
    shared = memory == MAP_FAILED ? NULL : memory;
    if (!shared) close(file);
    return shared ? file : -1;
}

static void forget_worker(void) {
    if (channel >= 0) close(channel);
    if (shared) munmap(shared, SHARED_SIZE);
    channel = -1;
    shared = NULL;
}

static int spawn(int its_end) {
    char **environment = worker_environment();
    if (!environment) return ENOMEM;
    posix_spawn_file_actions_t files;
    posix_spawn_file_actions_init(&files);
    posix_spawn_file_actions_adddup2(&files, its_end, STDIN_FILENO);
    posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, "/dev/null", O_WRONLY, 0);
    int memory = share_memory();
    if (shared) posix_spawn_file_actions_adddup2(&files, memory, SHARED_FILE);
    /* Its own process group: after Ctrl-C the program may still need it to close a file. */
    posix_spawnattr_t options;
    posix_spawnattr_init(&options);
    posix_spawnattr_setflags(&options, POSIX_SPAWN_SETPGROUP);
    char *arguments[] = {command, shared ? "--shared" : NULL, NULL};
    int error = posix_spawnp(&worker, command, &files, &options, arguments, environment);
    free(environment);
    if (shared) close(memory);
    posix_spawnattr_destroy(&options);
    posix_spawn_file_actions_destroy(&files);
    return error;
}

static bool start(void) {
    int ends[2];
    pthread_mutex_lock(&changing);
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) == 0) {
        channel = ends[0];
        if (spawn(ends[1]) != 0) forget_worker();
        close(ends[1]);
    }
    pthread_mutex_unlock(&changing);
    return channel >= 0;
}

/* The worker exits when its socket closes. */
static void stop(void) {
    pthread_mutex_lock(&changing);
    shutdown(channel, SHUT_RDWR);
    forget_worker();
    pthread_mutex_unlock(&changing);
    while (waitpid(worker, NULL, 0) < 0 && errno == EINTR) {}
}

static bool send_all(const void *data, size_t size) {
    while (size > 0) {
        ssize_t sent = send(channel, data, size, MSG_NOSIGNAL);
        if (sent < 0 && errno == EINTR) continue;
        if (sent < 0) return false;
        data = (const char *)data + sent;
        size -= (size_t)sent;
    }
    return true;
}

static bool receive_all(void *data, size_t size) {
    while (size > 0) {
        ssize_t received = recv(channel, data, size, MSG_WAITALL);
        if (received < 0 && errno == EINTR) continue;
        if (received <= 0) return false;
        data = (char *)data + received;
        size -= (size_t)received;
    }
    return true;
}

static bool send_request(struct message request) {
    uint64_t size = request.size;
    if (shared && size <= SHARED_SIZE && (request.kind == ENCODE || request.kind == DECODE)) {
        memcpy(shared, request.content, size);
        request.kind += SHARED;
        request.content = (char *)&size;
        request.size = sizeof size;
    }
    return send_all(&request, HEADER_SIZE) && send_all(request.words, request.word_count * sizeof(unsigned)) &&
           send_all(request.content, request.size);
}

/* Leaves in `reply` the size of the content, wherever that lies. */
static bool receive_header(struct message *reply) {
    if (!receive_all(reply, HEADER_SIZE)) return false;
    if (!(reply->kind & SHARED)) return true;
    return receive_all(&reply->size, sizeof reply->size) && shared && reply->size <= SHARED_SIZE;
}

static bool receive_content(struct message *reply) {
    if (!(reply->kind & SHARED)) return receive_all(reply->content, reply->size);
    memcpy(reply->content, shared, reply->size);
    reply->kind -= SHARED;
    return true;
}

const char *worker_exchange(const struct message *request, struct message *reply) {
    *reply = (struct message){0};
    if (channel < 0 && !start())
        return "nextpix: cannot run " COMMAND "; use the plugin where `nextpix plugin-path` says it is";
    const char *failure = "nextpix: the worker process died; `nextpix doctor` checks the installation";
    if (send_request(*request) && receive_header(reply)) {
        reply->content = reply->size < SIZE_MAX ? malloc(reply->size + 1) : NULL;
        if (!reply->content) {
            failure = "nextpix: out of memory";
        } else if (receive_content(reply)) {
            reply->content[reply->size] = '\0';
            return NULL;
        }
    }
    free(reply->content);
    reply->content = NULL;
    stop();
    return failure;
}

static void before_fork(void) { pthread_mutex_lock(&changing); }
static void in_parent(void) { pthread_mutex_unlock(&changing); }

/* The worker is the parent's, and the thread that was talking to it does not exist here. */
static void in_child(void) {
    forget_worker();
    pthread_mutex_init(&talking, NULL);
    pthread_mutex_init(&changing, NULL);
}

__attribute__((constructor)) static void on_load(void) {
    locate_command();
    pthread_atfork(before_fork, in_parent, in_child);
}

__attribute__((destructor)) static void on_unload(void) {
    if (pthread_mutex_trylock(&talking) != 0) return;
    if (channel >= 0) stop();
    worker_unlock();
}
