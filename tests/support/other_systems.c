/* Loaded with LD_PRELOAD, this makes the system behave as others do. Variables choose how:
 *
 *   FLOCK_ERRNO=N     flock fails with this errno, as on Lustre or NFS
 *   MANDATORY_LOCKS   a locked file cannot be read through another descriptor, as on SMB
 *   OLD_KERNEL        mount rejects the option subtype=, as Linux before 5.4 does
 *   AUTOFS_GROUP=N    mount fails outside this process group, where autofs would block it
 *   STALLED_DISK      fsync of a file waits for as long as FILE.stalled exists
 *   FAILING_DISK=N    reads of a file fail with this errno for as long as FILE.failing exists
 */
#define _GNU_SOURCE
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/mount.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <unistd.h>

static int fail(int number) {
    errno = number;
    return -1;
}

int flock(int fd, int operation) {
    struct stat status;
    /* Files in memory have no links, and are not on the file system that is imitated. */
    if (getenv("FLOCK_ERRNO") && fstat(fd, &status) == 0 && status.st_nlink > 0)
        return fail(atoi(getenv("FLOCK_ERRNO")));
    return syscall(SYS_flock, fd, operation);
}

/* The kernel lists the locks that were taken through a descriptor in its fdinfo. */
static int holds_lock(int fd) {
    char text[1024];
    snprintf(text, sizeof text, "/proc/self/fdinfo/%d", fd);
    int info = open(text, O_RDONLY | O_CLOEXEC);
    long length = syscall(SYS_read, info, text, sizeof text);
    close(info);
    return length > 0 && memmem(text, length, "FLOCK", 5);
}

static int is_locked_by_another(int fd) {
    struct stat status;
    if (!getenv("MANDATORY_LOCKS") || fstat(fd, &status) != 0 || !S_ISREG(status.st_mode) ||
        status.st_nlink == 0 || holds_lock(fd))
        return 0;
    if (syscall(SYS_flock, fd, LOCK_SH | LOCK_NB) != 0)
        return 1;
    syscall(SYS_flock, fd, LOCK_UN);
    return 0;
}

ssize_t read(int fd, void *out, size_t length) {
    return is_locked_by_another(fd) ? fail(EACCES) : syscall(SYS_read, fd, out, length);
}

/* Whether a file exists whose name is that of this one with `suffix`, which is short. */
static int is_marked(int fd, const char *suffix) {
    char link[64], path[4096] = "";
    snprintf(link, sizeof link, "/proc/self/fd/%d", fd);
    return readlink(link, path, sizeof path - 16) > 0 && access(strcat(path, suffix), F_OK) == 0;
}

ssize_t pread64(int fd, void *out, size_t length, off64_t offset) {
    if (getenv("FAILING_DISK") && is_marked(fd, ".failing"))
        return fail(atoi(getenv("FAILING_DISK")));
    return is_locked_by_another(fd) ? fail(EACCES) : syscall(SYS_pread64, fd, out, length, offset);
}

ssize_t pread(int fd, void *out, size_t length, off_t offset) {
    return pread64(fd, out, length, offset);
}

int mount(const char *source, const char *point, const char *type, unsigned long flags,
          const void *options) {
    if (getenv("OLD_KERNEL") && options && strstr(options, "subtype="))
        return fail(EINVAL);
    if (getenv("AUTOFS_GROUP") && getpgrp() != atoi(getenv("AUTOFS_GROUP")))
        return fail(EDEADLK);
    return syscall(SYS_mount, source, point, type, flags, options);
}

int fsync(int fd) {
    while (getenv("STALLED_DISK") && is_marked(fd, ".stalled"))
        usleep(10000);
    return syscall(SYS_fsync, fd);
}
