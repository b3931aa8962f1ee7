/* A stand-in for libnvidia-ml.so.1. Each line of the file STATE is a GPU:
 *     MINOR PERCENT MEBIBYTES WATTS MIG_INSTANCES
 * While the file STATE.hang exists, a question about use does not return. */

#include <stdio.h>
#include <unistd.h>

enum { OK = 0, NOT_SUPPORTED = 3, NOT_FOUND = 6, INSTANCE = 100 };
struct gpu { unsigned minor, percent, mebibytes, watts, instances; };

/* A handle is a GPU's index plus one, plus INSTANCE for each MIG instance up to its own. */
static unsigned load(long handle, struct gpu *found)
{
    FILE *file = fopen(STATE, "r");
    struct gpu it;
    unsigned count = 0;
    while (fscanf(file, "%u %u %u %u %u", &it.minor, &it.percent, &it.mebibytes, &it.watts,
                  &it.instances) == 5)
        if (++count == handle % INSTANCE)
            *found = it;
    fclose(file);
    return count;
}

static struct gpu gpu(long handle)
{
    struct gpu found = {0};
    load(handle, &found);
    return found;
}

int nvmlInitWithFlags(unsigned flags) { return access(STATE, F_OK) ? 999 : OK; }
int nvmlDeviceGetCount_v2(unsigned *count) { return *count = load(0, 0), OK; }
int nvmlDeviceGetHandleByIndex_v2(unsigned index, long *handle) { return *handle = index + 1, OK; }
int nvmlDeviceGetMinorNumber(long handle, unsigned *minor) { return *minor = gpu(handle).minor, OK; }
int nvmlDeviceGetName(long handle, char *name, unsigned size) { return sprintf(name, "Stand-in"), OK; }
int nvmlDeviceGetPowerUsage(long handle, unsigned *mw) { return *mw = gpu(handle).watts * 1000, OK; }
int nvmlDeviceGetMaxMigDeviceCount(long handle, unsigned *count) { return *count = 7, OK; }
int nvmlDeviceGetGpuInstanceId(long handle, unsigned *id) { return *id = handle / INSTANCE, OK; }
int nvmlDeviceGetComputeInstanceId(long handle, unsigned *id) { return *id = 0, OK; }

int nvmlDeviceGetUUID(long handle, char *uuid, unsigned size)
{
    snprintf(uuid, size, "%s-%ld-abcd", handle > INSTANCE ? "MIG" : "GPU", handle - 1);
    return OK;
}

int nvmlDeviceGetMigMode(long handle, unsigned *now, unsigned *pending)
{
    *now = *pending = gpu(handle).instances > 0;
    return OK;
}

int nvmlDeviceGetMigDeviceHandleByIndex(long handle, unsigned index, long *instance)
{
    *instance = handle + INSTANCE * (index + 1);
    return index < gpu(handle).instances ? OK : NOT_FOUND;
}

int nvmlDeviceGetUtilizationRates(long handle, unsigned rates[2])
{
    for (int tenths = 0; tenths < 1200 && !access(STATE ".hang", F_OK); tenths++)
        usleep(100000);
    rates[0] = gpu(handle).percent;
    return handle > INSTANCE ? NOT_SUPPORTED : OK;
}

int nvmlDeviceGetMemoryInfo(long handle, unsigned long long memory[3])
{
    memory[0] = 16ULL << 30;
    memory[2] = (unsigned long long)gpu(handle).mebibytes << 20;
    return OK;
}
