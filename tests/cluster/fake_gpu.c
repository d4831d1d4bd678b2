// A libcuda that does on the CPU what the trial's kernel would do on a GPU.
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int cuDriverGetVersion(int* version) {
    return !(*version = 12040);
}
int cuInit(unsigned flags) {
    return 0;
}
int cuDeviceGet(int* device, int index) {
    return *device = index;
}
int cuDeviceGetName(char* name, int size, int device) {
    return !strcpy(name, "a stand-in");
}
int cuDevicePrimaryCtxRetain(void** context, int device) {
    return 0;
}
int cuCtxSetCurrent(void* context) {
    return 0;
}
int cuModuleLoadData(const char** module, const char* text) {
    return !(*module = text);
}
int cuModuleGetFunction(char** function, char* module, char* name) {
    return !(*function = strstr(module, name));
}
int cuMemAlloc_v2(void** address, size_t size) {
    return !(*address = malloc(size));
}
int cuMemcpyDtoH_v2(void* to, void* from, size_t size) {
    return !memcpy(to, from, size);
}

int cuLaunchKernel(void* function, int x, int y, int z, int threads, int rows, int layers,
                   int shared, void* stream, uint32_t*** arguments, void** extra) {
    for (int index = 0; index < threads; ++index) {
        (*arguments[0])[index] = index * index;
    }
    return 0;
}
