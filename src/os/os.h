/* The layer over the operating system. Each header here is one interface. Where systems differ, it
 * has two versions: linux/ uses what only Linux has, and posix/ serves every other system. The
 * build chooses with XFETCH_OS, and can choose posix/ on Linux, which is how that is tested. */
#ifndef XF_OS_OS_H
#define XF_OS_OS_H

#if defined(__linux__) && !defined(XF_OS_POSIX)
#define XF_OS_LINUX 1
#else
#define XF_OS_LINUX 0
#endif

#endif
