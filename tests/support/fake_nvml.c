/* A stand-in for libnvidia-ml.so.1 that answers from the files under $FAKE_NVML.

   NAME holds a library-wide answer, and N.NAME one for device N. Without its file a call is not
   supported. While `hang` exists every call blocks; `error` and N.error hold a code to fail with.
   Device 100 * (N + 1) + I is MIG instance I of device N. */
#include <stdarg.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { SUCCESS = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSUFFICIENT_SIZE = 7, LIBRARY_WIDE = -1 };
typedef unsigned long long wide;
typedef void *handle;
typedef struct { unsigned version; wide total, reserved, free, used; } memory_v2;
typedef struct { unsigned pid; wide bytes; unsigned gpu_instance, compute_instance; } process;

#define DEVICE(h) ((int)(intptr_t)(h) - 1)
#define HANDLE(device) ((handle)(intptr_t)((device) + 1))

static FILE *open_answer(int device, const char *name) {
    char path[4096];
    if (device == LIBRARY_WIDE) snprintf(path, sizeof path, "%s/%s", getenv("FAKE_NVML"), name);
    else snprintf(path, sizeof path, "%s/%d.%s", getenv("FAKE_NVML"), device, name);
    return fopen(path, "r");
}

static int failure(int device) {
    FILE *file;
    int code = SUCCESS;
    while ((file = open_answer(LIBRARY_WIDE, "hang"))) { fclose(file); usleep(20000); }
    if ((file = open_answer(device, "error"))) { if (fscanf(file, "%d", &code) != 1) code = SUCCESS; fclose(file); }
    return code;
}

static int answer(int device, const char *name, const char *format, ...) {
    int code = failure(device);
    if (code) return code;
    FILE *file = open_answer(device, name);
    if (!file) return NOT_SUPPORTED;
    va_list targets;
    va_start(targets, format);
    code = vfscanf(file, format, targets) > 0 ? SUCCESS : NOT_SUPPORTED;
    va_end(targets);
    fclose(file);
    return code;
}

int nvmlInitWithFlags(unsigned flags) { return failure(LIBRARY_WIDE); }
int nvmlDeviceGetCount_v2(unsigned *count) { return answer(LIBRARY_WIDE, "count", "%u", count); }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, handle *h) { *h = HANDLE(index); return failure(index); }
int nvmlDeviceGetUUID(handle h, char *text, unsigned size) { return answer(DEVICE(h), "uuid", "%79s", text); }
int nvmlDeviceGetName(handle h, char *text, unsigned size) { return answer(DEVICE(h), "name", "%63[^\n]", text); }
int nvmlDeviceGetUtilizationRates(handle h, unsigned *rates) { return answer(DEVICE(h), "use", "%u", rates); }
int nvmlDeviceGetPowerUsage(handle h, unsigned *power) { return answer(DEVICE(h), "milliwatts", "%u", power); }
int nvmlDeviceGetEnforcedPowerLimit(handle h, unsigned *power) { return answer(DEVICE(h), "most_milliwatts", "%u", power); }
int nvmlDeviceGetTemperature(handle h, unsigned sensor, unsigned *heat) { return answer(DEVICE(h), "celsius", "%u", heat); }
int nvmlDeviceGetClockInfo(handle h, unsigned kind, unsigned *clock) { return answer(DEVICE(h), "clock", "%u", clock); }
int nvmlDeviceGetMaxClockInfo(handle h, unsigned kind, unsigned *clock) { return answer(DEVICE(h), "most_clock", "%u", clock); }
int nvmlDeviceGetMigMode(handle h, unsigned *now, unsigned *pending) { return answer(DEVICE(h), "mig", "%u", now); }
int nvmlDeviceGetMaxMigDeviceCount(handle h, unsigned *count) { *count = 7; return SUCCESS; }

int nvmlDeviceGetMigDeviceHandleByIndex(handle h, unsigned index, handle *instance) {
    char uuid[80];
    *instance = HANDLE(100 * (DEVICE(h) + 1) + index);
    return nvmlDeviceGetUUID(*instance, uuid, sizeof uuid) ? NOT_FOUND : SUCCESS;
}

static int read_memory(handle h, memory_v2 *m) {
    int code = answer(DEVICE(h), "memory", "%llu %llu %llu", &m->total, &m->reserved, &m->used);
    m->free = m->total - m->reserved - m->used;
    return code;
}

int nvmlDeviceGetMemoryInfo(handle h, wide *total_free_used) {
    memory_v2 m = {0};
    int code = read_memory(h, &m);
    total_free_used[0] = m.total, total_free_used[1] = m.free, total_free_used[2] = m.used + m.reserved;
    return code;
}

int nvmlDeviceGetCurrentClocksThrottleReasons(handle h, wide *mask) { return answer(DEVICE(h), "reasons", "%llu", mask); }

#ifndef OLD_DRIVER
int nvmlDeviceGetMemoryInfo_v2(handle h, memory_v2 *m) { return read_memory(h, m); }
int nvmlDeviceGetCurrentClocksEventReasons(handle h, wide *mask) { return answer(DEVICE(h), "reasons", "%llu", mask); }

int nvmlDeviceGetComputeRunningProcesses_v3(handle h, unsigned *count, process *listed) {
    int code = failure(DEVICE(h));
    if (code) return code;
    FILE *file = open_answer(DEVICE(h), "processes");
    if (!file) return NOT_SUPPORTED;
    unsigned room = *count;
    process one = {0};
    for (*count = 0; fscanf(file, "%u %llu", &one.pid, &one.bytes) == 2; ++*count)
        if (*count < room) listed[*count] = one;
    fclose(file);
    return *count > room ? INSUFFICIENT_SIZE : SUCCESS;
}
#endif
